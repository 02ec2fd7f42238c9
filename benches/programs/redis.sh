# Starts Redis on a private socket, sends it the commands in the directory $1, and prints a digest
# of what it then holds.
set -euo pipefail
home=$(mktemp -d)
"$1/redis-server" --port 0 --unixsocket "$home/socket" --dir "$home" --save '' \
    --enable-debug-command yes --loglevel warning >&2 &
server=$!
# The server looks for a signal only ten times a second, which would be timed too.
trap 'kill -KILL $server; wait $server 2>/dev/null || true; rm -r "$home"' EXIT
until [ -S "$home/socket" ]; do
    kill -0 $server
    sleep 0.002
done
redis-cli -s "$home/socket" --pipe <"$1/commands.txt"
redis-cli -s "$home/socket" -e debug digest
