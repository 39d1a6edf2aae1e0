#!/usr/bin/env bash
# Breaks one invariant at a time in a copy of the source, and fails unless the campaign's quick slice catches each.
set -euo pipefail
cd "$(dirname "$0")/../.."
# Cargo would take what is built from the copy for the real thing, so it goes apart.
export CARGO_TARGET_DIR="$PWD/target/sabotage"
copy=$(mktemp -d)
trap 'rm -r "$copy"' EXIT
git ls-files -z | xargs -0 tar -c | tar -x -m -C "$copy"

# What is broken, in which file, by which edit, and the breach that must be reported.
sabotage() {
  sed "$3" "$2" >"$copy/$2"
  if cmp -s "$2" "$copy/$2"; then
    echo "the edit that breaks $1 no longer applies to $2" >&2
    exit 1
  fi
  output=$(cd "$copy" && cargo test --workspace --locked --test suite -- "torture::$campaign" 2>&1) || true
  if ! caught=$(grep -c "just replay .*: $4" <<<"$output"); then
    printf '%s\nwith %s broken, no seed reports "%s"\n' "$output" "$1" "$4" >&2
    exit 1
  fi
  echo "with $1 broken, $caught seeds report \"$4\""
  cp "$2" "$copy/$2"
}

campaign=no_seed_orphans
sabotage "journal-then-send" crates/actors/src/executor/operation/send.rs '/self.journal(.*: sending/d' "unjournaled write"
sabotage "the ownership check" crates/core/src/ownership/standing.rs \
  's/Lookup::Present(resource) => self.standing_of(resource)/Lookup::Present(resource) => Standing::Ours(resource)/' "write to what is not ours"
sabotage "the telling of copies" crates/core/src/ownership/standing.rs 's/=> Provenance::Copy,/=> Provenance::Original,/' \
  "\(write to a copy\|with no faults\)"
sabotage "the hold on taking over" crates/plan/src/planner/guards.rs 's/if !located.is_unrecorded || /if true || /' "write by someone else's store"
sabotage "the check of the token" crates/core/src/ownership/evidence.rs 's/self.misplaced > 0 || //' "write to the wrong project"
campaign=no_seed_loses
sabotage "the keeping of nodes" crates/nomad/src/allocation.rs 's/if !node.pins.contains(pin) {/if false {/' "work destroyed by a drain"
sabotage "the wait for drained work" crates/pools/src/decide/backstop.rs 's/service.map_or(0, |service| service.count)/service.map_or(0, |_| 0)/' \
  "\(deleted while its work is blocked\|churn\)"
sabotage "the memory of trials" crates/pools/src/decide/offers.rs 's/rejection.templates.insert(kinship, here);/drop((kinship, here));/' \
  "\(bought for nothing\|churn\)"
