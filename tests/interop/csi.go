// A CSI plugin that stores nothing. It says that it needs a controller, and can be one.
package main

import (
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"path"
	"strings"
)

// field encodes a short protobuf field that has a length.
func field(number byte, value string) string {
	return string([]byte{number<<3 | 2, byte(len(value))}) + value
}

var replies = map[string]string{
	"GetPluginInfo":             field(1, "csi.example") + field(2, "1.2.3"),
	"GetPluginCapabilities":     field(1, field(1, "\x08\x01")),
	"NodeGetInfo":               field(1, "node"),
	"ControllerGetCapabilities": field(1, field(1, "\x08\x01")),
	"CreateVolume":              field(1, "\x08\x01"+field(2, "volume")),
}

func answer(writer http.ResponseWriter, request *http.Request) {
	io.Copy(io.Discard, request.Body)
	reply := replies[path.Base(request.URL.Path)]
	writer.Header().Set("Content-Type", "application/grpc")
	writer.Header().Set("Trailer", "Grpc-Status")
	writer.Write(append([]byte{0, 0, 0, 0, byte(len(reply))}, reply...))
	writer.(http.Flusher).Flush()
	writer.Header().Set("Grpc-Status", "0")
}

func main() {
	listener, err := net.Listen("unix", strings.TrimPrefix(os.Getenv("CSI_ENDPOINT"), "unix://"))
	if err != nil {
		log.Fatal(err)
	}
	server := http.Server{Handler: http.HandlerFunc(answer), Protocols: new(http.Protocols)}
	server.Protocols.SetUnencryptedHTTP2(true)
	log.Fatal(server.Serve(listener))
}
