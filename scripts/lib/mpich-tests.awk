# Turns the lists of MPICH's test suite into lines of: FOLDER/PROGRAM RANKS [KEY=VALUE...]
# Expects `root` to be the suite's directory. With `sample` set, keeps only those that
# scripts/mpich-suite describes, so many at most.

function folder_of(path) {
  path = substr(path, length(root) + 2)
  sub(/\/[^\/]*$/, "", path)
  return path
}

# Several programs are built from one file, and the Makefile says which.
function source_of(folder, program,    makefile, line, words, source) {
  makefile = folder "/Makefile"
  source = program ".c"
  while ((getline line <makefile) > 0) {
    if (split(line, words) >= 3 && words[1] == program "_SOURCES") source = words[3]
  }
  close(makefile)
  return folder "/" source
}

function is_stress_test(source,    line, words, found) {
  while ((getline line <source) > 0) {
    gsub(/[()]/, " ", line)
    if (split(line, words) < 3 || words[1] != "#define") continue
    if (words[2] ~ /ITER|LOOP|REPS|^NUM_/ && words[3] + 0 >= 500) found = 1
  }
  close(source)
  return found
}

{ sub(/#.*/, "") }

# A line without a count of ranks names a subfolder.
$2 !~ /^[0-9]+$/ { next }

# Known to fail in MPICH itself, or in need of more memory than a small machine has.
/ xfail=/ { next }
match($0, / mem=[0-9.]+/) && substr($0, RSTART + 5) + 0 > 2 { next }

sample && ($2 < 2 || $2 > 4 || / (mem|timeLimit)=/ || seen[FILENAME, $1]++) { next }
sample && is_stress_test(source_of(root "/" folder_of(FILENAME), $1)) { next }
sample && match($0, /-iter=[0-9]+/) && substr($0, RSTART + 6) + 0 > 32 {
  sub(/-iter=[0-9]+/, "-iter=32")
}

{ $1 = folder_of(FILENAME) "/" $1 }

{ entries[count++] = $0 }

END {
  wanted = sample && sample < count ? sample : count
  for (i = 0; i < wanted; i++) print entries[int(i * count / wanted)]
}
