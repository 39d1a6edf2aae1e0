# Outside programs for the interop tests go here.
tools := justfile_directory() / "target" / "tools"

# List the recipes
default:
    @just --list

# Everything that CI runs
ci: lint test interop

# Formatting, lints and docs, with warnings denied. Needs biome and Go
lint: python
    cargo fmt --all --check
    cargo check --workspace --locked
    cargo clippy --workspace --all-targets --locked -- -D warnings
    cargo clippy -p drover --no-default-features --locked -- -D warnings
    RUSTDOCFLAGS="-D warnings" cargo doc --workspace --no-deps --locked
    @# With a second TLS provider in the tree, rustls cannot choose one and panics at run time.
    ! cargo tree --workspace --locked --prefix none | grep -E '^(ring|openssl-sys) '
    "{{ tools }}/python/bin/ruff" check --no-cache tests config
    "{{ tools }}/python/bin/ruff" format --no-cache --check tests config
    "{{ tools }}/python/bin/shellcheck" .ci/run tests/torture/sabotage.sh
    test -z "$(gofmt -l tests)" && go vet tests/interop/csi.go
    biome ci --error-on-warnings

# The tests that need only Rust
test:
    cargo test --workspace --locked

# The tests against programs that others wrote. Needs Chromium, chromedriver, Go, Node and micromamba. DROVER_SPECS
# names a folder with the providers' schemas, without which the test that needs them is skipped.
interop filter="": python nomad kubernetes go-plugin node-pack postgres tofu
    @test -n "${DROVER_SPECS:-}" || echo "DROVER_SPECS is not set: requests and replies are NOT checked against the schemas"
    DROVER_INTEROP_TOOLS="{{ tools }}" DROVER_INTEROP_PYTHON="{{ tools }}/python/bin/python" \
        cargo test --workspace --locked --test suite -- --ignored {{ filter }} $(test -n "${DROVER_SPECS:-}" || echo --skip interop::schemas)

# Write the reference page of the kinds again
docs:
    cargo run --quiet -p drover -- schema --markdown > target/kinds.md
    mv target/kinds.md docs/kinds.md

# Keep what this version stores and offers as tests/released/NUMBER, before a release that adds to either
fixtures number:
    mkdir tests/released/{{ number }}
    DROVER_FIXTURES="$PWD/tests/released/{{ number }}" cargo test --workspace --locked --test suite -- released:: --skip each_release_stored

# Take the README's pictures of the page again
screenshots:
    DROVER_SCREENSHOTS="$PWD/docs" cargo test --workspace --locked --test suite -- --ignored the_demo_serves_it

# Time, requests and memory, against the targets. Needs Go and micromamba
bench part="": nomad kubernetes go-plugin postgres tofu
    cargo build --release --locked -p drover-hcloud-server
    DROVER_INTEROP_TOOLS="{{ tools }}" cargo bench -p drover --bench fleet --locked -- {{ part }}

# The fault campaigns at full length, and the proof that they can fail
torture seeds="0..10000" kill_seeds="0..50": && sabotage
    DROVER_SEEDS={{ seeds }} DROVER_KILL_SEEDS={{ kill_seeds }} cargo test --release --locked -p drover --test suite -- \
        torture:: --skip same_story --nocapture --test-threads 1

# One seed of each campaign, with its whole story
replay seed:
    DROVER_SEEDS={{ seed }} cargo test --workspace --locked --test suite -- torture::no_seed --nocapture --test-threads 1

# Break an invariant in a copy of the source, and see the campaign catch it
sabotage:
    tests/torture/sabotage.sh

# Many more cases for the parsers than `just test` tries
fuzz cases="1000000":
    PROPTEST_CASES={{ cases }} cargo test --release --locked --lib -p drover-core -p drover-plan -p drover-proxmox fuzz::

# Twenty minutes of a supervisor under churn
soak:
    cargo bench -p drover --bench fleet --locked -- soak

# The whole job, against built-in simulators
demo:
    cargo run -p drover -- demo

[private]
python:
    test -x "{{ tools }}/python/bin/pip" || python3 -m venv "{{ tools }}/python"
    "{{ tools }}/python/bin/pip" install --quiet --requirement tests/interop/requirements.txt

[private]
nomad: (conda "nomad" "nomad") (go "hashicorp/nomad-autoscaler" "v0.5.0")

[private]
kubernetes: (conda "kubernetes" "kubernetes-server etcd")

[private]
postgres: (conda "postgres" "postgresql")

[private]
tofu: (conda "tofu" "opentofu") (go "hetznercloud/terraform-provider-hcloud" "v1.68.0")

[private]
go-plugin:
    go build -C tests/interop/plugins/go -ldflags '-s -w' -gcflags 'all=-dwarf=false' -buildvcs=false -o "{{ tools }}/go/pulumi-resource-notes" .

[private]
node-pack:
    mkdir -p "{{ tools }}/node-pack" && cp tests/interop/plugins/node/* "{{ tools }}/node-pack"
    test -d "{{ tools }}/node-pack/node_modules" || npm install --silent --no-audit --no-fund --no-update-notifier --ignore-scripts --prefix "{{ tools }}/node-pack"

[private]
conda name packages:
    test -d "{{ tools }}/{{ name }}/bin" || micromamba create --quiet --yes --prefix "{{ tools }}/{{ name }}" --channel conda-forge {{ packages }}

# `go install` also asks for the module's list of versions, which not every proxy serves.
[private]
go repository version:
    #!/usr/bin/env bash
    set -euo pipefail
    program="{{ tools }}/go/$(basename {{ repository }})"
    test -x "$program" && exit
    source=$(go mod download -json "github.com/{{ repository }}@{{ version }}" | grep '"Dir"' | cut -d '"' -f 4)
    go build -C "$source" -ldflags '-s -w' -gcflags 'all=-dwarf=false' -o "$program" .
