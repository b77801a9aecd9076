#!/bin/sh
# Starts the provider that is unpacked in _internal, beside this file. This file's name chooses which provider.
export _TFPLUGIN_NAME="$0" _TFPLUGIN_LIBRARY_PATH="${LD_LIBRARY_PATH-}"
_self=$0
if [ -L "$_self" ]; then _self=$(readlink -f "$_self"); fi
case $_self in */*) ;; *) _self=./$_self ;; esac
_inside=${_self%/*}/_internal
if [ ! -f "$_inside/@PROGRAM@" ]; then
  echo "$0 needs the folder _internal beside it. Link to this file, or copy its whole folder." >&2
  exit 1
fi
set -- "$_inside/@PROGRAM@" -I -S -X utf8 "$_inside/main.pyc" "$@"  # @PROGRAM@ is Python's executable

# Prefer the system's own glibc: only that can load the system's modules for LDAP users and for local host names.
for _libc in /lib64/libc.so.6 /lib/@MACHINE@-linux-gnu/libc.so.6; do
  if [ -e "$_libc" ] && [ -e @SYSTEM_LOADER@ ]; then
    LD_LIBRARY_PATH=$_inside exec "$@"
  fi
done
LD_LIBRARY_PATH=$_inside/glibc:$_inside exec "$_inside/glibc/@LOADER@" "$@"
