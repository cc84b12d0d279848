/** Machines with real firmware, under software emulation. */
import { copyFileSync } from 'node:fs';
import { join } from 'node:path';
import { stripVTControlCharacters } from 'node:util';
import { tempDir } from './cleanup.ts';
import { BRIDGE, type Lan } from './lan.ts';
import { addTap } from './network.ts';
import { pxePath, setBootOrder, usbDiskPath } from './nvram.ts';
import type { Process } from './process.ts';
import { tool } from './tools.ts';

/** A boot takes 10 to 40 s on an idle machine. */
export const BOOT_TIMEOUT_MS = 300_000;

/** QEMU writes the console a byte at a time and may drop what does not fit. Node's socket holds few writes. */
const THROUGH_A_PIPE = ['bash', '-c', 'exec "$@" > >(exec cat)', 'bash'];

const NIC_SLOT = 3;
const USB_SLOT = 4;

const Q35 = 'qemu-system-x86_64 -M q35';
const without = (name: string) => `-fw_cfg name=opt/org.tianocore/${name},string=n`;
const ovmf = (flavour = '') => ['CODE', 'VARS'].map((part) => `/usr/share/OVMF/OVMF_${part}_4M${flavour}.fd`);

const FIRMWARE = {
  /** SeaBIOS. The NIC's ROM is an iPXE. */
  bios: { command: Q35, flash: undefined },
  /** OVMF with its own PXE stack. */
  uefi: { command: Q35, flash: ovmf() },
  'uefi-http': { command: `${Q35} ${without('IPv4PXESupport')} ${without('IPv6PXESupport')}`, flash: ovmf() },
  'secure-boot': {
    command: `${Q35},smm=on -global driver=cfi.pflash01,property=secure,value=on`,
    flash: ovmf('.ms'),
  },
  arm64: {
    command: 'qemu-system-aarch64 -M virt -cpu cortex-a57',
    flash: ['/usr/share/AAVMF/AAVMF_CODE.fd', '/usr/share/AAVMF/AAVMF_VARS.fd'],
  },
};

export type Firmware = keyof typeof FIRMWARE;

export interface Hardware {
  firmware: Firmware;
  mac: string;
  /** An image file. It comes after the network in the boot order. */
  disk?: string;
  memoryMiB?: number;
}

export interface Machine {
  /** The process's output is the serial console. */
  powerOn(): Process;
  /** Runs until the guest powers off or restarts, and gives the lines that it printed. */
  boot(): Promise<string[]>;
}

export async function plugIn(lan: Lan, hardware: Hardware): Promise<Machine> {
  const tap = `tap${hardware.mac.replaceAll(':', '')}`;
  await addTap(lan.switch, { name: tap, bridge: BRIDGE });
  const command = qemuCommand(hardware, tap);
  const powerOn = () => lan.switch.start([...THROUGH_A_PIPE, ...command]);
  return {
    powerOn,
    async boot() {
      const qemu = powerOn();
      try {
        await qemu.waitFor(/guest: (powering off|restarting)\s/, BOOT_TIMEOUT_MS);
      } finally {
        await qemu.stop();
      }
      return guestLines(qemu.output());
    },
  };
}

export function guestLines(serial: string): string[] {
  return [...stripVTControlCharacters(serial).matchAll(/^guest: (.*)[\r\n]/gm)].map((match) => match[1]);
}

function qemuCommand({ firmware, mac, disk, memoryMiB = 512 }: Hardware, tap: string): string[] {
  const { command, flash } = FIRMWARE[firmware];
  const argv = `${command} -accel tcg -m ${memoryMiB} -nodefaults -no-reboot -nographic -serial stdio`.split(
    ' ',
  );
  const ownBootOrder = flash && disk;
  const bootIndex = (index: number) => (ownBootOrder ? '' : `,bootindex=${index}`);

  if (flash) {
    const vars = join(tempDir('nvram'), 'vars.fd');
    copyFileSync(tool(flash[1]), vars);
    if (ownBootOrder) setBootOrder(vars, { Network: pxePath(NIC_SLOT, mac), Disk: usbDiskPath(USB_SLOT) });
    argv.push('-drive', `if=pflash,format=raw,readonly=on,file=${tool(flash[0])}`);
    argv.push('-drive', `if=pflash,format=raw,file=${vars}`);
  }
  const rom = flash ? ',romfile=' : '';
  argv.push('-netdev', `tap,id=nic,ifname=${tap},script=no,downscript=no`);
  argv.push('-device', `virtio-net-pci,netdev=nic,addr=${NIC_SLOT},mac=${mac}${rom}${bootIndex(1)}`);
  if (disk) {
    argv.push('-drive', `if=none,id=disk,format=raw,cache=unsafe,file=${disk}`);
    argv.push('-device', `qemu-xhci,addr=${USB_SLOT}`, '-device', `usb-storage,drive=disk${bootIndex(2)}`);
  }
  return argv;
}
