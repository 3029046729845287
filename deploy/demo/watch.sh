#!/bin/sh
# watch.sh PASSWORD_FILE ARGUMENT...: run a watcher, with a random password that is made once.
set -eu
password_file=$1
shift
[ -s "$password_file" ] ||
    (umask 077 && python -c 'import secrets; print(secrets.token_urlsafe(18))' >"$password_file")
exec logwatch watch --password-file "$password_file" "$@"
