# Block storage: what openstack-lab adds with OPENSTACK_LAB_CINDER=1. See README.md.
# shellcheck shell=bash

PACKAGES+=(python3-cinder)
SERVICES+=(cinder cinder-scheduler cinder-volume)
PORT[cinder]=$((BASE + 10))

# prepare_cinder RULES: writes Cinder's settings, filled in by those sed rules.
prepare_cinder() {
  touch "$DIR/cinder"
  sed "$1" "$HERE/cinder/cinder-paste.ini" >"$ETC/cinder-paste.ini"
  sed "$1" "$HERE/cinder/cinder.conf" | cat - "$ETC/common.conf" >"$ETC/cinder.conf"
  sed -i -e "/^@CREDENTIALS@$/{r $ETC/credentials.conf" -e 'd}' "$ETC/cinder.conf"
  install -m 600 "$HERE/cinder/resource_filters.json" "$ETC"
  install -m 600 "$HERE/cinder/volumes.py" "$DIR/python"
}

start_cinder() {
  daemon cinder cinder cinder-api
  daemon cinder-scheduler cinder cinder-scheduler
  daemon cinder-volume cinder cinder-volume
}
