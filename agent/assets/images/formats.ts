/** Tells an image's format from its first bytes, since a download's name may say nothing, and unwraps its disk. */
import { type Bytes, fileBytes } from '../blobs.ts';
import { HEAD_BYTES, WEB_PAGE } from '../boot-files.ts';
import { BadImage } from './bad-image.ts';
import { DECOMPRESS, startOf, unpack } from './programs.ts';
import { qcow2Bytes, qcow2Header } from './qcow2.ts';
import { hasMagic, type Magic } from './volume.ts';

/** Compressions and archives, one within the other. */
const MAX_LAYERS = 3;
const MAX_LISTING_BYTES = 64 * 1024;
/** Whatever is smaller in an archive is a checksum, a licence or the like. */
const LEAST_DISK_BYTES = 2 ** 20;

const QCOW2: Magic = [0, 'QFI\xfb'];
const TAR: Magic = [257, 'ustar'];
const COMPRESSIONS: [keyof typeof DECOMPRESS, ...Magic][] = [
  ['gz', 0, '\x1f\x8b'],
  ['xz', 0, '\xfd7zXZ\0'],
  ['zst', 0, '\x28\xb5\x2f\xfd'],
  // pzstd starts with a frame that is to be skipped.
  ['zst', 0, 'P*M\x18'],
];

const convert = (format: string): string => `a ${format} file: run "qemu-img convert -O qcow2" on it`;
const OTHER_FORMATS: [string, ...Magic][] = [
  [convert('VMDK'), 0, 'KDMV'],
  [convert('VMDK'), 0, '# Disk DescriptorFile'],
  [convert('VHDX'), 0, 'vhdxfile'],
  [convert('VHD'), 0, 'conectix'],
  [convert('VDI'), 64, '\x7f\x10\xda\xbe'],
  ['compressed with bzip2 (bz2): run "bunzip2" on it', 0, 'BZh'],
  ['compressed with lz4: run "unlz4" on it', 0, '\x04\x22\x4d\x18'],
  ['a zip archive: take the disk out of it', 0, 'PK\x03\x04'],
  ['a 7z archive: take the disk out of it', 0, '7z\xbc\xaf'],
  ['a Git LFS pointer, which "git lfs pull" replaces', 0, 'version https://git-lfs'],
  ["an ISO image, which is no installed system: use the distribution's cloud image", 0x8001, 'CD001'],
];

export interface OpenImage {
  /** Such as `raw in tar in xz`. */
  format: string;
  /** `spill` writes a stream into a temporary file, and gives its path. */
  disk(spill: (bytes: Bytes) => Promise<string>): Bytes;
}

/** Reads only first bytes, but an archive to its end. */
export function openImage(path: string, signal: AbortSignal): Promise<OpenImage> {
  async function unwrap(read: () => Bytes, layers: string[]): Promise<OpenImage> {
    if (layers.length > MAX_LAYERS) throw new BadImage(`is packed more than ${MAX_LAYERS} times: unpack it`);
    const head = await startOf(read(), HEAD_BYTES);

    const [compression] = COMPRESSIONS.find(([, ...magic]) => hasMagic(head, magic)) ?? [];
    if (compression)
      return unwrap(() => unpack(DECOMPRESS[compression](), read(), signal), [compression, ...layers]);
    if (hasMagic(head, TAR)) {
      const name = await diskInArchive(read(), signal);
      return unwrap(() => tar(['-xO', '--no-wildcards', '--', name], read(), signal), ['tar', ...layers]);
    }
    if (hasMagic(head, QCOW2)) {
      qcow2Header(head);
      return {
        format: ['qcow2', ...layers].join(' in '),
        // A qcow2 file cannot be read from start to end.
        async *disk(spill) {
          yield* qcow2Bytes(layers.length ? await spill(read()) : path, signal);
        },
      };
    }
    const other = WEB_PAGE.test(head.toString('latin1', 0, 512))
      ? 'a web page (HTML), probably the error of a download'
      : OTHER_FORMATS.find(([, ...magic]) => hasMagic(head, magic))?.[0];
    if (other)
      throw new BadImage(`${layers.length ? `has a file in ${layers.join(' in ')} that ` : ''}is ${other}`);
    return { format: ['raw', ...layers].join(' in '), disk: read };
  }
  return unwrap(() => fileBytes(path), []);
}

/** `--ignore-zeros` makes it read to the end, where a compression has its checksum. */
const tar = (args: string[], archive: Bytes, signal: AbortSignal): Bytes =>
  unpack(['tar', '-f', '-', '--ignore-zeros', ...args], archive, signal);

/** The name of an archive's one large file, escaped as tar prints and takes it. */
async function diskInArchive(archive: Bytes, signal: AbortSignal): Promise<string> {
  const listing = await startOf(tar(['-tv', '--numeric-owner'], archive, signal), MAX_LISTING_BYTES);
  const names = [...listing.toString().matchAll(/^-\S+ \S+ +(\d+) \S+ \S+ (.+)$/gm)].flatMap(
    ([, size, name = '']) => (Number(size) >= LEAST_DISK_BYTES || /\.(qcow2|vmdk)$/.test(name) ? name : []),
  );
  const [name, another] = names.filter((one) => !/(^|\/)\._/.test(one));
  if (listing.length === MAX_LISTING_BYTES || name === undefined)
    throw new BadImage('is a tar archive of files, not of a disk: give a whole disk');
  if (another !== undefined)
    throw new BadImage('is a tar archive with several large files: take the disk out of it');
  return name;
}
