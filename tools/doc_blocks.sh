# Sourced by the scripts that run what the docs show.

# doc_block PAGE LANGUAGE [N]: the page's Nth block of code in that language, by default the first.
doc_block() {
  awk -v fence="\`\`\`$2" -v wanted="${3:-1}" '
    is_inside && $0 == "```" { exit }
    is_inside { print }
    $0 == fence && ++seen == wanted { is_inside = 1 }
    END { exit !is_inside }' "$1"
}
