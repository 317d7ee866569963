#!/bin/bash
# usage: gridengine.sh PACKAGES FOLDER COMMAND...
# Runs a command beside a Grid Engine, whose Debian packages were unpacked into PACKAGES. Its
# daemons listen on every address, so it needs network, host-name and mount namespaces of its own.
set -euo pipefail
packages=$1 root=$2
shift 2
mount -t overlay overlay -o "lowerdir=$packages/usr:/usr" /usr
ip link set lo up
hostname localhost

export SGE_ROOT=$root SGE_CELL=default SGE_QMASTER_PORT=6444 SGE_EXECD_PORT=6445
export PATH=/usr/lib/gridengine:$PATH LD_LIBRARY_PATH=/usr/lib/gridengine
share=/usr/share/gridengine
mkdir -p "$root"/{default/common,spooldb,qmaster/job_scripts,execd}
sed "s#/var/spool/gridengine#$root#; s#sgeadmin#none#; s#/usr/sbin#/usr/lib/gridengine#" \
  $share/default-bootstrap >"$root/default/common/bootstrap"
sed "s#/var/spool/gridengine#$root#; s#^\(min_.id\).*#\1 0#; s#^login_shells.*#login_shells none#" \
  $share/default-configuration >"$root/configuration"
echo localhost >"$root/default/common/act_qmaster"
spoolinit berkeleydb libspoolb "$root/spooldb" init
spooldefaults.bin configuration "$root/configuration"
spooldefaults.bin complexes $share/util/resources/centry
spooldefaults.bin usersets $share/util/resources/usersets
spooldefaults.bin managers root

# Jobs would inherit the daemons' variables, which on a real node are not the user's.
bare=(env -i SGE_ND=1 SGE_ROOT="$root" SGE_QMASTER_PORT=6444 SGE_EXECD_PORT=6445)
bare+=(PATH="$PATH" LD_LIBRARY_PATH="$LD_LIBRARY_PATH")
"${bare[@]}" sge_qmaster &>"$root/qmaster.log" &
until qconf -sh &>/dev/null; do sleep 0.2; done
qconf -as localhost
"${bare[@]}" sge_execd &>"$root/execd.log" &

# qconf opens an editor, and notices a change only if the file's time differs by a second.
cat >"$root/editor" <<'EDITOR'
#!/bin/sh
sed -i 's/^hostlist.*/hostlist localhost/; s/^slots.*/slots 4/; s/^pe_list.*/pe_list smp/
  s/^load_thresholds.*/load_thresholds NONE/; s/^schedule_interval.*/schedule_interval 0:0:1/' "$1"
touch -d tomorrow "$1"
EDITOR
chmod +x "$root/editor"
EDITOR=$root/editor qconf -ap smp
EDITOR=$root/editor qconf -aq all.q
EDITOR=$root/editor qconf -msconf
"$@"
