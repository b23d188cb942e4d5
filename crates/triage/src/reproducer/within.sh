#!/usr/bin/env bash
# Runs a command with ROOT as its file system, in its FOLDER:
#   within.sh ROOT FOLDER WORK PROGRAM NAME [VARIABLE=VALUE]... -- COMMAND...
# It sees WORK as /input-folder, with a link .program/NAME to PROGRAM, which may act on its name.
# This needs user namespaces, and no root rights.
set -eu
if [ "$1" != --unshared ]; then
    exec unshare --map-root-user --mount bash "$0" --unshared "$(id -u)" "$(id -g)" "$@"
fi
user=$2 group=$3 root=$4 folder=$5 work=$6 program=$7 name=$8
shift 8
variables=()
while [ "$1" != -- ]; do
    variables+=("$1")
    shift
done
mkdir -p -- "$work/.program"
ln -sfn -- "$program" "$work/.program/$name"

# The top folder is a new one, so that nothing has to be added to ROOT.
top=$work/root
mkdir -p -- "$top"
mount -t tmpfs -o mode=755 none "$top"
mkdir -- "$top"/{dev,input-folder,proc,sys}
mount --bind "$work" "$top/input-folder"
for shared in dev proc sys; do
    mount --rbind "/$shared" "$top/$shared"
done
shopt -s dotglob nullglob
for entry in "$root"/*; do
    place=$top/${entry##*/}
    if [ -e "$place" ]; then
        continue
    elif [ -L "$entry" ]; then
        cp -P -- "$entry" "$place"
    else
        if [ -d "$entry" ]; then mkdir -- "$place"; else touch -- "$place"; fi
        mount --rbind "$entry" "$place"
    fi
done
exec env -- "${variables[@]}" "$(command -v unshare)" \
    --map-user="$user" --map-group="$group" --root="$top" --wd="$folder" "$@"
