# Runs in the sandbox: bash -c "$(this file)" private.sh PRIVATE-FOLDER ACTION [ARGUMENT...]
set -eu
private=$1 action=$2
shift 2
export GIT_DIR=$private GIT_EDITOR=true GIT_SEQUENCE_EDITOR=true

case $action in
prepare)  # The refs come on stdin.
    real=$1 common=$2 format=$3 head=$4 config=$5 snapshot=$6 subfolder=$7 ignores=$8
    shift 8
    rm -rf "$private"
    mkdir -p "$private"
    git init --quiet --bare --template= --object-format="$format"
    printf '%s\n' "$config" >> "$private/config"
    printf '%s\n' "$common/objects" > "$private/objects/info/alternates"
    printf '%s\n' "$head" > "$private/HEAD"
    printf '%s\n' "$ignores" > "$private/ignore"
    cat > "$private/packed-refs"
    for shared in "$common/hooks" "$common/info" "$common/shallow" "$real/modules"; do
        if [ -e "$shared" ]; then ln -s "$shared" "$private/"; fi
    done
    mkdir -p "$private/logs/refs"
    copy() { if [ -f "$1" ]; then cp -p "$1" "$2"; fi; }
    copy "$real/ORIG_HEAD" "$private/"
    copy "$real/logs/HEAD" "$private/logs/"
    if [ -d "$common/logs/refs/heads" ]; then cp -R "$common/logs/refs/heads" "$private/logs/refs/"; fi
    copy "$common/logs/refs/stash" "$private/logs/refs/"
    for file in "$real/index" "$real"/sharedindex.*; do copy "$file" "$private/"; done
    # Files that the sandbox cannot see must not look deleted or changed.
    skip() { git ls-files -z -- "$@" | git update-index -z --skip-worktree --stdin; }
    if [ $# -gt 0 ]; then skip "$@"; fi
    if [ "$subfolder" = yes ]; then skip :/ ':!.'; fi
    git update-index -q --unmerged --refresh > /dev/null || true
    if [ "$snapshot" = yes ] && git rev-parse --quiet --verify HEAD > /dev/null; then
        if dirty=$(git -c user.name=- -c user.email=- stash create 2> /dev/null); then
            git rev-parse "${dirty:-HEAD}^{tree}" > "$private/snapshot"
            git rev-parse --quiet --verify refs/stash > "$private/old-stash" || true
        fi
    fi
    ;;
run)
    exec git "$@"
    ;;
report)
    exec 2> /dev/null
    for marker in rebase-merge rebase-apply MERGE_HEAD CHERRY_PICK_HEAD REVERT_HEAD sequencer; do
        if [ -e "$private/$marker" ]; then
            printf '%s\n' "$marker"
            cat "$private/$marker/head-name" "$private/$marker/onto" || true
            exit
        fi
    done
    printf '\0'
    git symbolic-ref --quiet HEAD || git rev-parse HEAD
    printf '\0'
    git for-each-ref "$1"
    shift
    printf '\0'
    git "$@" || true
    printf '\0'
    git ls-files --stage -z --full-name -- :/
    ;;
pack)  # The objects to send come on stdin, with ^ before those that the host has.
    git pack-objects --quiet --revs --local --stdout 2> /dev/null
    ;;
roll-back)
    git read-tree --reset -u "$(cat "$private/snapshot")"
    # `stash -u` has also taken untracked files away.
    if [ "$1" = stashed ] && [ "$(git rev-parse refs/stash)" != "$(cat "$private/old-stash")" ] &&
        git rev-parse --quiet --verify 'refs/stash^3' > /dev/null; then
        export GIT_INDEX_FILE=$private/untracked
        git read-tree 'refs/stash^3'
        git checkout-index --all
    fi
    ;;
discard)
    rm -rf "$private"
    ;;
esac
