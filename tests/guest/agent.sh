# Runs the host's jobs. Each line on the second serial port gives a time limit and a script, and
# the answer is the script's exit status.
# shellcheck shell=bash disable=SC1091
. /boot/environment
cd "$SHARED" || exit
exec 3<>/dev/ttyS1
stty raw -echo <&3

echo ready >&3
while read -r limit job <&3; do
    timeout --kill-after=5 "$limit" bash -e -o pipefail "$job" \
        </dev/null >"$job.out" 2>"$job.err" 3>&-
    echo $? >&3
done
