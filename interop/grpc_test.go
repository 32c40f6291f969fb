package interop

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	testpb "google.golang.org/grpc/interop/grpc_testing"

	"github.com/lanes/lanes/internal/lanetest"
)

type echoService struct {
	testpb.UnimplementedTestServiceServer
}

func (echoService) FullDuplexCall(stream testpb.TestService_FullDuplexCallServer) error {
	for {
		request, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if err := stream.Send(&testpb.StreamingOutputCallResponse{Payload: request.GetPayload()}); err != nil {
			return err
		}
	}
}

func TestGRPCStreaming(t *testing.T) {
	const messages = 50
	message := func(i int) []byte { return lanetest.Payload(i, i*1000) }
	everywhere(t, func(t *testing.T, n *network) {
		l, dial := n.listen()
		server := grpc.NewServer()
		testpb.RegisterTestServiceServer(server, echoService{})
		served := background(func() error { return server.Serve(l) })
		defer server.Stop()

		client, err := grpc.NewClient("passthrough:///"+serverName,
			grpc.WithTransportCredentials(insecure.NewCredentials()), // lanes has encrypted it
			grpc.WithContextDialer(func(ctx context.Context, addr string) (net.Conn, error) { return dial(ctx, "tcp", addr) }))
		must(t, err)
		defer client.Close()
		stream, err := testpb.NewTestServiceClient(client).FullDuplexCall(t.Context())
		must(t, err)
		sent := background(func() error {
			for i := range messages {
				if err := stream.Send(&testpb.StreamingOutputCallRequest{Payload: &testpb.Payload{Body: message(i)}}); err != nil {
					return err
				}
			}
			return stream.CloseSend()
		})
		for i := range messages {
			response, err := stream.Recv()
			must(t, err)
			if !bytes.Equal(response.GetPayload().GetBody(), message(i)) {
				t.Fatalf("message %d came back changed", i)
			}
		}
		if _, err := stream.Recv(); !errors.Is(err, io.EOF) {
			t.Errorf("the stream ended in %v", err)
		}
		must(t, errors.Join(sent(), client.Close()))
		server.GracefulStop()
		must(t, served())
	})
}
