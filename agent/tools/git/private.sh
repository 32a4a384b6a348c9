# Runs in the sandbox: bash -c "$(this file)" private.sh PREFIX FOLDER ACTION [ARGUMENT...]
# A command runs in FOLDER, and works on the git folder PREFIX.trial and the files PREFIX.files.
set -eu
prefix=$1 private=$1.trial scratch=$1.files action=$3
[ "$action" = discard ] || cd "$2"
shift 3
export GIT_DIR=$private GIT_EDITOR=true GIT_SEQUENCE_EDITOR=true

case $action in
prepare)  # What may be too long for an argument comes on stdin: two files of rules, and the refs.
    real=$1 common=$2 format=$3 head=$4 config=$5 subfolder=$6 operation=$7
    shift 7
    LC_ALL=C IFS= read -r -d '' ignores
    LC_ALL=C IFS= read -r -d '' attributes
    rm -rf "$private" "$scratch"
    # What other sessions left when they were killed.
    for left in "${prefix%/*}"/*.trial "${prefix%/*}"/*.files "${prefix%/*}"/*.clone; do
        find "$left" -maxdepth 0 -mtime +0 -exec rm -rf {} + 2> /dev/null || true
    done
    mkdir -p "$private"
    git init --quiet --bare --template= --object-format="$format"
    printf '%s\n' "$config" >> "$private/config"
    printf '%s\n' "$common/objects" > "$private/objects/info/alternates"
    printf '%s\n' "$head" > "$private/HEAD"
    printf '%s\n' "$ignores" > "$private/ignore"
    printf '%s\n' "$attributes" > "$private/attributes"
    cat > "$private/packed-refs"
    for shared in "$common/hooks" "$common/info" "$common/shallow" "$real/modules"; do
        if [ -e "$shared" ]; then ln -s "$shared" "$private/"; fi
    done
    mkdir -p "$private/logs/refs"
    copy() { if [ -f "$1" ]; then cp -p "$1" "$2"; fi; }
    copy "$real/ORIG_HEAD" "$private/"
    copy "$real/FETCH_HEAD" "$private/"
    for entry in $operation; do
        if [ -e "$real/$entry" ]; then cp -R "$real/$entry" "$private/$entry"; fi
    done
    copy "$real/logs/HEAD" "$private/logs/"
    if [ -d "$common/logs/refs/heads" ]; then cp -R "$common/logs/refs/heads" "$private/logs/refs/"; fi
    copy "$common/logs/refs/stash" "$private/logs/refs/"
    for file in "$real/index" "$real"/sharedindex.*; do copy "$file" "$private/"; done
    # Files that the sandbox cannot see must not look deleted or changed.
    skip() { git ls-files -z -- "$@" | git update-index -z --skip-worktree --stdin; }
    if [ $# -gt 0 ]; then skip "$@"; fi
    if [ "$subfolder" = yes ]; then skip :/ ':!.'; fi
    git update-index -q --unmerged --refresh > /dev/null 2>&1 || true
    rm -f "$private/failed"
    ;;
adopt)  # An earlier release kept a merge or rebase that had stopped here.
    rm -rf "$private"
    mv "$prefix" "$private"
    ;;
give-back)
    mv "$private" "$prefix"
    ;;
add-hook)  # Its text comes on stdin.
    file=$private/users-hooks/$1
    mkdir -p "${file%/*}"
    cat > "$file"
    chmod +x "$file"
    ;;
hooks)
    for hook in "$(git rev-parse --git-path hooks)"/*; do
        if [ -f "$hook" ] && [ -x "$hook" ] && [ "${hook%.sample}" = "$hook" ]; then
            printf '%s\n' "${hook##*/}"
        fi
    done
    ;;
pre-push)
    hook=$(git rev-parse --git-path hooks/pre-push)
    unset GIT_DIR
    # The host sends the files of Git LFS.
    [ ! -x "$hook" ] || GIT_LFS_SKIP_PUSH=1 exec "$hook" "$@"
    ;;
start-signing)  # Git takes this program for gpg. The host reads one pipe, and writes the other.
    pipes=$(mktemp -d)  # Not every disk that is shared with a container can hold a pipe.
    ln -s "$pipes" "$private/pipes"
    mkfifo "$pipes/text" "$pipes/signature"
    cat > "$private/sign" << END
#!$BASH
[[ " \$* " != *" --verify "* ]] || exit 1
cat > "$pipes/text"
cat "$pipes/signature"
printf '\\n[GNUPG:] SIG_CREATED \\n' >&2
END
    chmod +x "$private/sign"
    ;;
text-to-sign)
    exec cat "$private/pipes/text"
    ;;
give-signature)
    exec cat > "$private/pipes/signature"
    ;;
failed-filters)
    [ ! -e "$private/failed" ] || cat "$private/failed"
    ;;
run)
    exec git "$@"
    ;;
program)
    exec "$@"
    ;;
run-in-scratch)
    cd "$scratch/$1"
    shift
    # Git finds its folder by the link there, so that hooks get no variables that a plain git lacks.
    unset GIT_DIR
    cp "$private/config" "$private/real-config"
    printf '[core]\ncheckStat = minimal\ntrustctime = false\nuntrackedCache = false\n' >> "$private/config"
    git config --file "$private/config" --unset core.worktree
    git config --file "$private/config" core.excludesFile "$private/scratch-ignore"
    status=0
    git "$@" || status=$?
    mv "$private/real-config" "$private/config"
    exit $status
    ;;
report)
    exec 2> /dev/null
    for entry in $1; do
        for file in "$private/$entry" "$private/$entry"/*; do
            if [ -f "$file" ]; then
                printf '%s\0' "${file#"$private"/}"
                tr -d '\0' < "$file"
                printf '\0'
            fi
        done
    done
    shift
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
discard)
    if [ -L "$private/pipes" ]; then
        rm -f "$private/pipes/text" "$private/pipes/signature"
        rmdir "$(readlink "$private/pipes")" || true
    fi
    rm -rf "$private" "$scratch"
    ;;
esac
