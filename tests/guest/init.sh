#!/boot/busybox sh
# The guest's first process. `rdma` and `systemd` come from the kernel's command line.
# shellcheck shell=sh disable=SC2154
set -e

# systemd's sandboxes cannot be built on the kernel's initial file system, so move to a tmpfs.
if [ "$1" != moved ]; then
    /boot/busybox mkdir /new
    /boot/busybox mount -t tmpfs -o mode=755 root /new
    /boot/busybox cp -a /boot /init /new
    exec /boot/busybox switch_root /new /init moved
fi

# Busybox's shell runs its own applets, so these need no /usr.
/boot/busybox mkdir /proc
/boot/busybox mount -t proc proc /proc
mkdir -p /sys /dev /run /root /var/log /var/lib
mkdir -m 1777 /tmp /var/tmp
mount -t sysfs sysfs /sys
mount -t devtmpfs devtmpfs /dev
ln -s /proc/self/fd /dev/fd
for name in bin sbin lib lib64; do
    ln -s "usr/$name" "/$name"
done
mv /boot/etc /etc
printf '%s\n' root:x:0:0::/root:/bin/sh nobody:x:65534:65534::/:/bin/false >/etc/passwd
printf '%s\n' root:x:0: nogroup:x:65534: >/etc/group
echo "127.0.0.1 localhost" >/etc/hosts

load() {
    for module in "/boot/modules/$1"/*; do
        insmod "$module"
    done
}

load base
while read -r tag options path; do
    mkdir -p "$path"
    mount -t 9p -o "trans=virtio,version=9p2000.L,msize=512000,$options" "$tag" "$path"
done </boot/folders
ip link set lo up

if [ "$rdma" = 1 ]; then
    load rdma
    ip link set dummy0 mtu 9000 up
    for host in 1 2 3; do
        ip address add "192.0.2.$host/24" dev dummy0
        /usr/bin/ip address add "2001:db8::$host/64" dev dummy0 nodad
    done
    /usr/bin/rdma link add rxe0 type rxe netdev dummy0
    chmod a+rw /dev/infiniband/* # as udev would
fi

if [ "$systemd" = 1 ]; then
    exec sh /boot/systemd.sh
fi
exec /bin/bash /boot/agent.sh
