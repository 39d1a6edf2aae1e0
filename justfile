# Outside programs for the interop tests go here.
tools := justfile_directory() / "target" / "tools"

# List the recipes
default:
    @just --list

# Everything that CI runs
ci: lint test interop

# Formatting, lints and docs, with warnings denied
lint: python
    cargo fmt --all --check
    cargo check --workspace --locked
    cargo clippy --workspace --all-targets --locked -- -D warnings
    RUSTDOCFLAGS="-D warnings" cargo doc --workspace --no-deps --locked
    @# With a second TLS provider in the tree, rustls cannot choose one and panics at run time.
    ! cargo tree --workspace --locked --prefix none | grep -E '^(ring|openssl-sys) '
    "{{ tools }}/python/bin/ruff" check --no-cache tests
    "{{ tools }}/python/bin/ruff" format --no-cache --check tests
    "{{ tools }}/python/bin/shellcheck" .ci/run

# The tests that need only Rust
test:
    cargo test --workspace --locked

# The tests against programs that others wrote
interop: python
    DROVER_INTEROP_PYTHON="{{ tools }}/python/bin/python" cargo test --workspace --locked --test suite -- --ignored

# Time and requests, against the targets
bench:
    cargo bench -p drover --locked

# The whole job, against built-in simulators
demo:
    cargo run -p drover -- demo

[private]
python:
    test -x "{{ tools }}/python/bin/pip" || python3 -m venv "{{ tools }}/python"
    "{{ tools }}/python/bin/pip" install --quiet --requirement tests/interop/requirements.txt
