# How tests/run and tests/matrix judge a suite or a part. One that cannot run here exits with 77. One
# that leaves out a test, because of the machine, prints "skipped: " and the reason. So does pytest, in
# its own words, for a module that is missing. A test for another system or Python does not count.

# judge NAME COMMAND...: runs it, and sets $verdict to "passed", "skipped", "skipped in part" or "FAILED".
# Do not call it in a condition, where `set -e` would do nothing inside the command.
judge() {
    local start=$SECONDS log status
    log=$(mktemp)
    echo "== $1"
    set +e
    (set -e; "${@:2}") 2>&1 | tee "$log"
    status=${PIPESTATUS[0]}
    set -e
    case $status in
    0) grep -qaE 'skipped: |^SKIPPED .*could not import' "$log" && verdict="skipped in part" || verdict=passed ;;
    77) verdict=skipped ;;
    *) verdict=FAILED ;;
    esac
    rm "$log"
    echo "== $1 $verdict, after $((SECONDS - start)) s"
}
