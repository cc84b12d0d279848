/** Tells from its first bytes whether a kernel, an initrd or a loader can boot. */
import { closeSync, openSync, readSync } from 'node:fs';
import type { StoredFile } from '../api/asset.ts';
import { type Arch, ARCHES, EFI } from '../api/platform.ts';
import { hasMagic } from './images/volume.ts';

/** Reaches past an ISO's first volume descriptor. */
export const HEAD_BYTES = 0x8006;

export const WEB_PAGE = /^(\xEF\xBB\xBF)?\s*<(!doctype html|html|head|\?xml)/i;

const WRONG_FILES: [RegExp, string][] = [
  [WEB_PAGE, 'is a web page, probably the error of a download'],
  [/^version https:\/\/git-lfs/, 'is a Git LFS pointer, which "git lfs pull" replaces'],
];

function headOf({ path }: StoredFile): Buffer {
  const [fd, head] = [openSync(path, 'r'), Buffer.alloc(HEAD_BYTES)];
  try {
    readSync(fd, head);
    return head;
  } finally {
    closeSync(fd);
  }
}

/** Linux's x86 boot protocol. From version 2.04 the header has the whole size, in 16-byte paragraphs rounded up. */
function bzImageBytes(head: Buffer): number | undefined {
  if (!hasMagic(head, [0x202, 'HdrS'])) return undefined;
  if (head.readUInt16LE(0x206) < 0x204) return 0;
  return ((head.readUInt8(0x1f1) || 4) + 1) * 512 + head.readUInt32LE(0x1f4) * 16 - 15;
}

/** An EFI program: its architecture, and where its last section ends. */
function efiProgram(head: Buffer): { arch?: Arch; bytes: number } | undefined {
  const at = head.readUInt32LE(0x3c);
  if (!hasMagic(head, [0, 'MZ']) || at > 4096 || !hasMagic(head, [at, 'PE\0\0'])) return undefined;
  const table = at + 24 + head.readUInt16LE(at + 20);
  const ends = Array.from({ length: head.readUInt16LE(at + 6) }, (_, index) => table + 40 * index)
    .filter((section) => section + 40 <= head.length)
    .map((section) => head.readUInt32LE(section + 16) + head.readUInt32LE(section + 20));
  const arch = ARCHES.find((one) => EFI[one].peMachine === head.readUInt16LE(at + 4));
  return { arch, bytes: Math.max(0, ...ends) };
}

/** Why no machine can boot the file, if that is certain. */
export function faultOf(file: StoredFile): string | undefined {
  const head = headOf(file);
  const wrong = WRONG_FILES.find(([pattern]) => pattern.test(head.toString('latin1', 0, 512)));
  if (wrong) return wrong[1];
  const wanted = bzImageBytes(head) ?? efiProgram(head)?.bytes ?? 0;
  return file.size < wanted ? `is cut short, at ${file.size} of about ${wanted} bytes` : undefined;
}

/** Why a kernel may not boot. Loaders differ in what they take, so it is served all the same. */
export function doubtAboutKernel(file: StoredFile, arch: Arch): string | undefined {
  const head = headOf(file);
  const built =
    bzImageBytes(head) !== undefined
      ? 'amd64'
      : hasMagic(head, [0x38, 'ARM\x64'])
        ? 'arm64'
        : efiProgram(head)?.arch;
  if (built) return built === arch ? undefined : `is for ${built}, and boot.arch is ${arch}`;
  if (hasMagic(head, [0, '\x1F\x8B']))
    return 'is compressed with gzip, which not every iPXE unpacks: if it is a kernel, gunzip it';
  if (hasMagic(head, [0, '\x7FELF']))
    return "is an ELF file, which UEFI does not boot: use the kernel's bzImage or Image";
  if (hasMagic(head, [0x8001, 'CD001'])) return 'is an ISO image: take the kernel and the initrd out of it';
  return 'is of an unknown format: neither a Linux kernel nor an EFI program';
}
