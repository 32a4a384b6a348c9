# Ends the process whose id is in the file $1, after five seconds for it to write its result.
pid=$(cat "$1") && kill "$pid" || exit 0
for _ in 1 2 3 4 5; do
    sleep 1
    kill -0 "$pid" || exit 0
done
kill -KILL "$pid"
