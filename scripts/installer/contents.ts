/** What the installer takes from Debian. */
import type { Arch } from '../../agent/api/platform.ts';

const words = (text: string): string[] => text.trim().split(/\s+/);

/** Beside the kernel's own. */
export const packagesFor = (arch: Arch): string[] =>
  words(`
    shim-signed grub-efi-${arch}-signed busybox-static zstd fdisk util-linux efibootmgr e2fsprogs xfsprogs
    firmware-realtek firmware-bnx2 firmware-bnx2x base-files
    libc6 libblkid1 libuuid1 libfdisk1 libsmartcols1 libtinfo6 libreadline8t64 libext2fs2t64 libcom-err2
    libefivar1t64 libefiboot1t64 libpopt0 zlib1g liblzma5 liblz4-1 libxxhash0 liburcu8t64 libinih1`);

/** The libraries that they need are added. */
export const PROGRAMS = words(`
  usr/bin/busybox usr/bin/zstd usr/bin/fallocate usr/bin/efibootmgr
  usr/sbin/blkid usr/sbin/wipefs usr/sbin/sfdisk usr/sbin/resize2fs usr/sbin/xfs_growfs`);

export const FIRMWARE = /^(rtl_nic\/|bnx2\/|bnx2x\/.*7\.13\.21)/;

/** Kernel modules, by the start of their path. Those that they depend on are added. */
export const MODULES = [
  ...words(`
    ata/ahci ata/ata_piix ata/ata_generic nvme/host/nvme. mmc/ block/virtio_blk virtio/virtio_pci virtio/virtio_mmio
    scsi/sd_mod scsi/virtio_scsi scsi/megaraid/megaraid_sas scsi/mpt3sas/ scsi/mpi3mr/ scsi/hpsa scsi/smartpqi/
    scsi/aacraid/ scsi/isci/ scsi/vmw_pvscsi scsi/hv_storvsc message/fusion/mptsas
    usb/host/xhci usb/host/ehci usb/storage/usb-storage usb/storage/uas pci/controller/ pinctrl/intel/
    net/virtio_net net/vmxnet3/ net/hyperv/ net/phy/ net/mdio/
    net/usb/r8152 net/usb/ax88179 net/usb/asix net/usb/cdc_ether net/usb/cdc_ncm net/usb/lan78xx`),
  ...words(`
    intel/ realtek/ broadcom/ mellanox/mlx4/ mellanox/mlx5/ aquantia/ atheros/ marvell/ emulex/ stmicro/ amd/xgbe/
    cadence/`).map((vendor) => `net/ethernet/${vendor}`),
]
  .map((path) => `drivers/${path}`)
  .concat(words('fs/ext4/ fs/xfs/ fs/fat/vfat fs/nls/nls_cp437 fs/nls/nls_ascii fs/efivarfs/ crypto/crc32c'));
