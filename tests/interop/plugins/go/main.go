// A provider on Pulumi's Go SDK that keeps nothing. A new `folder` replaces a note.
package main

import (
	"context"
	"log"
	"strconv"
	"sync/atomic"

	"github.com/pulumi/pulumi/pkg/v3/resource/provider"
	"github.com/pulumi/pulumi/sdk/v3/go/common/diag"
	"github.com/pulumi/pulumi/sdk/v3/go/common/resource"
	"github.com/pulumi/pulumi/sdk/v3/go/common/util/rpcutil/rpcerror"
	rpc "github.com/pulumi/pulumi/sdk/v3/proto/go"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"
)

type notes struct {
	rpc.UnimplementedResourceProviderServer
	host *provider.HostClient
	made atomic.Int64
}

func (*notes) Handshake(context.Context, *rpc.ProviderHandshakeRequest) (*rpc.ProviderHandshakeResponse, error) {
	return &rpc.ProviderHandshakeResponse{AcceptSecrets: true}, nil
}

func (*notes) Check(_ context.Context, r *rpc.CheckRequest) (*rpc.CheckResponse, error) {
	return &rpc.CheckResponse{Inputs: r.News}, nil
}

func (*notes) Diff(_ context.Context, r *rpc.DiffRequest) (*rpc.DiffResponse, error) {
	reply := &rpc.DiffResponse{Changes: rpc.DiffResponse_DIFF_NONE, HasDetailedDiff: true}
	reply.DetailedDiff = map[string]*rpc.PropertyDiff{}
	kinds := map[string]rpc.PropertyDiff_Kind{"text": rpc.PropertyDiff_UPDATE, "folder": rpc.PropertyDiff_UPDATE_REPLACE}
	for name, kind := range kinds {
		if !proto.Equal(r.OldInputs.Fields[name], r.News.Fields[name]) {
			reply.Changes, reply.DetailedDiff[name] = rpc.DiffResponse_DIFF_SOME, &rpc.PropertyDiff{Kind: kind}
		}
	}
	return reply, nil
}

func (n *notes) Create(ctx context.Context, r *rpc.CreateRequest) (*rpc.CreateResponse, error) {
	if r.Preview {
		return &rpc.CreateResponse{Properties: r.Properties}, nil
	}
	id := strconv.FormatInt(n.made.Add(1), 10)
	if r.Properties.Fields["act"].GetStringValue() == "halfway" {
		if err := n.host.Log(ctx, diag.Warning, resource.URN(r.Urn), "low on ink"); err != nil {
			return nil, err
		}
		state := &rpc.ErrorResourceInitFailed{Id: id, Properties: r.Properties, Inputs: r.Properties}
		return nil, rpcerror.WithDetails(rpcerror.New(codes.Unknown, "the ink ran out"), state)
	}
	return &rpc.CreateResponse{Id: id, Properties: r.Properties}, nil
}

func (*notes) Read(_ context.Context, r *rpc.ReadRequest) (*rpc.ReadResponse, error) {
	return &rpc.ReadResponse{Id: r.Id, Properties: r.Properties, Inputs: r.Inputs}, nil
}

func (*notes) Update(_ context.Context, r *rpc.UpdateRequest) (*rpc.UpdateResponse, error) {
	return &rpc.UpdateResponse{Properties: r.News}, nil
}

func (*notes) Delete(context.Context, *rpc.DeleteRequest) (*emptypb.Empty, error) {
	return &emptypb.Empty{}, nil
}

func main() {
	serve := func(host *provider.HostClient) (rpc.ResourceProviderServer, error) { return &notes{host: host}, nil }
	if err := provider.Main("notes", serve); err != nil {
		log.Fatal(err)
	}
}
