# The Nomad ACL policy that Drover needs: `nomad acl policy apply drover nomad-policy.hcl`.

# To drain and purge. Without pools, `read` will do.
node {
  policy = "write"
}

plugin {
  policy = "read"
}

# Nomad leaves out the work in namespaces that a token cannot read, and a node with such work looks empty.
namespace "*" {
  policy = "read"
}
