#!/usr/bin/env bash
# Installs the service as on Raspberry Pi OS Bookworm, beside apt's NumPy 1.24, in a container with real systemd.
# As root, with mmdebstrap, systemd-container and a Python 3.11: benchmarks/reliability/under_systemd.sh WORK_DIRECTORY
set -euo pipefail
root="$(realpath -m "$1")"
cd "$(dirname "$0")/../.."

[ -d "$root" ] || mmdebstrap --quiet --variant=minbase \
  --include=systemd,systemd-sysv,dbus,python3-venv,python3-numpy,mosquitto,mosquitto-clients bookworm "$root" ${MIRROR:-}
python3 -m pip wheel --quiet --wheel-dir "$root/wheels" . "numpy==1.24.*"

cat > "$root/check.sh" <<'CHECK'
set -eux
python3 -m venv --clear --system-site-packages /opt/teawatch
/opt/teawatch/bin/pip install --quiet --no-index --find-links /wheels teawatch "numpy==$(python3 -c 'import numpy; print(numpy.__version__)')"
/opt/teawatch/bin/python -c 'import numpy; assert numpy.__file__.startswith("/usr/lib"); print(numpy.__version__)'
edge=/opt/teawatch/bin/edge
get_unit_property() { systemctl show teawatch --value -p "$1"; }
wait_for_message() { mosquitto_sub -h 127.0.0.1 -t "teawatch/+/$1" -C 1 -W 120 "${@:2}"; }
systemctl start mosquitto
$edge install
sed -i 's|^# id = |id = |' /etc/teawatch/teawatch.toml  # the container has no serial number or network address
sed -i 's|^source = "/dev/video0"|source = "simulated"|; s|^interval = 600|interval = 0.3|' /etc/teawatch/teawatch.toml
printf '[[camera]]\nname = "unplugged"\nsource = "/dev/video9"\n' >> /etc/teawatch/teawatch.toml
$edge doctor --save /tmp || true

# `edge doctor` has the permissions of the service: a root-only directory fails, and a credential works.
cp /etc/teawatch/teawatch.toml /tmp/valid.toml
mkdir -p -m 700 /srv/photos /etc/systemd/system/teawatch.service.d
echo secret > /root/camera-password
printf '[Service]\nLoadCredential=camera-password:/root/camera-password\n' > /etc/systemd/system/teawatch.service.d/a.conf
printf '[[camera]]\nname = "private"\nsource = "/srv/photos"\n' >> /etc/teawatch/teawatch.toml
printf '[[camera]]\nname = "ip"\nsource = "http://me@127.0.0.1:9/"\npassword_file = "camera-password"\n' >> /etc/teawatch/teawatch.toml
systemctl daemon-reload
$edge doctor --save /root/frames | tee /tmp/doctor.txt || true
grep 'FAIL  camera private: .*Permission denied' /tmp/doctor.txt
grep 'FAIL  camera ip: .*Connection refused' /tmp/doctor.txt
[ -s /root/frames/camera-north.jpg ]
cp /tmp/valid.toml /etc/teawatch/teawatch.toml
rm -r /etc/systemd/system/teawatch.service.d
systemctl daemon-reload

# A small separate file system, to test a full disk.
mount -t tmpfs -o size=2m,uid=teawatch,gid=teawatch,mode=750 none /var/lib/teawatch
$edge install
systemctl start teawatch
wait_for_message alert | grep '"opened"'
wait_for_message cameras/unplugged/state | grep 'There is no camera'
systemd-analyze security teawatch | tail -1

kill -STOP "$(get_unit_property MainPID)"
until [ "$(get_unit_property NRestarts)" = 1 ] && [ "$(get_unit_property ActiveState)" = active ]; do sleep 1; done
journalctl -b -u teawatch | grep 'Watchdog timeout'
systemctl stop teawatch
[ "$(get_unit_property Result)" = success ]
[ "$(wait_for_message status)" = stopped ]

cat /dev/zero > /var/lib/teawatch/filler || true
sed -i 's|^name = "north"|name = "south"|' /etc/teawatch/teawatch.toml
systemctl start teawatch
wait_for_message alert | grep '"camera":"south"'
wait_for_message health | grep '"storage":"memory"'
rm /var/lib/teawatch/filler
wait_for_message notice | grep storage_restored

systemctl stop teawatch
umount /var/lib/teawatch
$edge install --undo
[ -f /etc/teawatch/teawatch.toml ]
$edge install --undo --purge
[ ! -e /etc/teawatch ]
[ -z "$(getent passwd teawatch)" ]
echo PASSED
CHECK
cat > "$root/etc/systemd/system/check.service" <<'UNIT'
[Unit]
After=multi-user.target
[Service]
ExecStart=/bin/bash /check.sh
ExecStopPost=/bin/sh -c 'journalctl -b -u teawatch -n 30 --no-pager; systemctl poweroff --no-block'
RuntimeMaxSec=900
StandardOutput=append:/check.log
UNIT
mkdir -p "$root/etc/systemd/system/multi-user.target.wants"
ln -sf ../check.service "$root/etc/systemd/system/multi-user.target.wants/"
rm -rf "$root/check.log" "$root/etc/teawatch" "$root"/etc/systemd/system/{,*/}teawatch.service
systemd-nspawn --quiet --boot --register=no --keep-unit --private-network --directory "$root" </dev/null >"$root/console.log" 2>&1
cat "$root/check.log"
grep -qx PASSED "$root/check.log"
