# shellcheck shell=bash
# Debian packages, through sudo where that is needed. On other systems, says what to install.

apt_as_root() {
  local sudo=()
  [ "$(id -u)" = 0 ] || sudo=(sudo)
  "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -y -qq "$@"
}

refresh_packages() {
  command -v apt-get >/dev/null || {
    echo "Install your system's equivalents of these Debian packages, then try again: $*" >&2
    return 1
  }
  echo "Fetching $*"
  apt_as_root update
}

# install_packages PACKAGE...
install_packages() {
  [ $# -gt 0 ] || return 0
  refresh_packages "$@"
  apt_as_root install --no-install-recommends "$@"
}

# unpack_packages FOLDER PACKAGE...
unpack_packages() {
  local folder=$1 package
  shift
  refresh_packages "$@"
  mkdir -p "$folder"
  (cd "$folder" && apt-get -qq download "$@")
  for package in "$folder"/*.deb; do
    dpkg-deb -x "$package" "$folder"
  done
}
