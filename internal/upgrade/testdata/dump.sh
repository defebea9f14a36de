#!/bin/sh
# Builds the program in fill/ against the released commit, and saves its dump as released.sql.
# Run it from the root of the repository. It needs git, and a pg_dump no older than the server.
set -eu
released=4b815b1
tree=$(mktemp -d)
trap 'rm -rf "$tree"' EXIT

git archive "$released" | tar -x -C "$tree"
mkdir "$tree/internal/upgrade"
cp -R internal/upgrade/shop internal/upgrade/testdata/fill "$tree/internal/upgrade"
go -C "$tree" run -trimpath ./internal/upgrade/fill >"$tree/released.sql"
mv "$tree/released.sql" internal/upgrade/testdata/released.sql
