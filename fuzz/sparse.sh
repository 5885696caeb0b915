#!/bin/sh
# Fuzzes the sparse parser with libFuzzer for $1 seconds (600). Needs a C++ compiler.
set -eu
here=$(cd "$(dirname "$0")" && pwd)
work=${FUZZ_DIR:-$here/../target/fuzz}
host=$(rustc -vV | sed -n 's/^host: //p')
mkdir -p "$work/sparse"
printf '# note\n+1 qid:3 1:0.5 7:-2e3 # more\r\n-1 qid:4 0:1\n' > "$work/sparse/numbers"
printf 'id1,a,b word:1 other:0\nid2, c other:2\n' > "$work/sparse/words"
for packer in gzip bzip2 xz zstd; do
    $packer -c < "$work/sparse/numbers" > "$work/sparse/$packer" || true
done
RUSTFLAGS="-Cpasses=sancov-module -Cllvm-args=-sanitizer-coverage-level=4 \
-Cllvm-args=-sanitizer-coverage-inline-8bit-counters -Cllvm-args=-sanitizer-coverage-pc-table \
-Cllvm-args=-sanitizer-coverage-trace-compares" \
    cargo build --quiet --release --target "$host" --target-dir "$work" \
    --manifest-path "$here/sparse/Cargo.toml"
exec "$work/$host/release/fuzz-sparse" "$work/sparse" -artifact_prefix="$work/" \
    -max_total_time="${1:-600}" -max_len=512 -timeout=30 -print_final_stats=1
