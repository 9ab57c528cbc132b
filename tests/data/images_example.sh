#!/usr/bin/env bash
# The images example ($1) learns two classes, saves the class names, and names a corrupt file.
set -euxo pipefail
images=$(realpath "$1")
fixtures=$(realpath "$(dirname "$0")/../fixtures/images")
directory=$(mktemp -d)
trap 'rm -r "$directory"' EXIT
cd "$directory"

mkdir -p set/blocks 'set/grey, plain'
for copy in {1..10}; do
  cp "$fixtures/blocks_1.jpg" "set/blocks/$copy.JPG"
  cp "$fixtures/grey.png" "set/grey, plain/$copy.png"
done
touch set/.DS_Store

"$images" set --size 16 --out model | grep -x 'classes=2 test_accuracy=1.0000'
cp "$fixtures/blocks_6.jpg" "$fixtures/grey.png" .
[[ $("$images" --model model --predict grey.png blocks_6.jpg) == $'grey.png,"grey, plain"\nblocks_6.jpg,blocks\npredictions=2' ]]

"$images" --model model --predict grey.png --predictions classes.csv | grep -x 'predictions=1'
[[ $(<classes.csv) == 'grey.png,"grey, plain"' ]]

"$images" set --out model 2>errors && exit 1
grep 'model/model.safetensors: it exists already' errors

head -c -20 blocks_6.jpg >set/blocks/cut.jpg
"$images" set 2>errors && exit 1
grep 'set/blocks/cut.jpg: ' errors
