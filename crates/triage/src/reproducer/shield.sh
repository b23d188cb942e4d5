#!/usr/bin/env bash
# Runs a command that can read FOLDER, and whose changes to it vanish when it ends:
#   shield.sh FOLDER COMMAND...
# This needs root rights, or else user namespaces and Linux 5.11.
set -eu
if [ "$1" != --unshared ]; then
    # In a user namespace, root would lose its rights to other users' files.
    if unshare --mount true 2>/dev/null; then
        exec unshare --mount bash "$0" --unshared '' '' "$@"
    fi
    exec unshare --map-root-user --mount bash "$0" --unshared "$(id -u)" "$(id -g)" "$@"
fi
user=$2 group=$3 folder=$4
shift 4

# The changes are kept in memory. That needs a place only until the overlay has hold of it.
mount -t tmpfs none /sys
mkdir /sys/changes /sys/work
layers=lowerdir=.,upperdir=/sys/changes,workdir=/sys/work
(cd -- "$folder" && mount -t overlay -o "$layers${user:+,userxattr}" none "$PWD")
umount --lazy /sys
[ -n "$user" ] || exec "$@"
exec unshare --map-user="$user" --map-group="$group" "$@"
