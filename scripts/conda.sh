# shellcheck shell=sh
# Installs packages from conda-forge in target/tools/NAME, unless that is done: NAME PACKAGE...
from_conda_forge() {
  prefix=$PWD/target/tools/$1
  shift
  [ "$(cat "$prefix/packages" 2>/dev/null)" != "$*" ] || return 0
  conda=$(command -v micromamba || command -v mamba || command -v conda) ||
    { echo "This needs conda-forge's $*. Install micromamba or conda, then try again." >&2; exit 1; }
  echo "Installing $* from conda-forge in $prefix" >&2
  rm -rf "$prefix"
  "$conda" create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "$@"
  echo "$*" >"$prefix/packages"
}
