/** The readers, on file systems that the real mkfs programs have made. */
import { createHash } from 'node:crypto';
import { closeSync, openSync, readFileSync, readSync, statSync } from 'node:fs';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { BadImage } from '../../../agent/assets/images/bad-image.ts';
import { examineDisk } from '../../../agent/assets/images/examine.ts';
import { openExt4 } from '../../../agent/assets/images/ext4.ts';
import { openFat } from '../../../agent/assets/images/fat.ts';
import { treeOf } from '../../../agent/assets/images/file-tree.ts';
import { volumesOf } from '../../../agent/assets/images/volume.ts';
import { openXfs } from '../../../agent/assets/images/xfs.ts';
import { defer, tempDir } from '../../lab/cleanup.ts';
import { local } from '../../lab/process.ts';
import { fileSystem, smallImage } from '../../lab/small-image.ts';
import { tool } from '../../lab/tools.ts';

function readerOf(path: string) {
  const fd = openSync(path, 'r');
  defer(() => closeSync(fd));
  return async (offset: number, length: number) => {
    const bytes = Buffer.alloc(length);
    readSync(fd, bytes, 0, length, offset);
    return bytes;
  };
}

async function open(type: string, path: string) {
  const volume = volumesOf(readerOf(path))(0, statSync(path).size);
  const system = await ({ xfs: openXfs, vfat: openFat }[type] ?? openExt4)(volume);
  return system && treeOf(system);
}

const noise = (length: number) => createHash('shake256', { outputLength: length }).digest();
const folder = (name: string, count: number) =>
  Object.fromEntries(
    Array.from({ length: count }, (_, n) => [
      `${name}/${`File-${n}`.padEnd(count > 100 ? 200 : 9, '.x')}z`,
      `${n}`,
    ]),
  );

// In capitals, as FAT keeps a short name.
const FILES = {
  // mke2fs makes holes of the zeros, and so needs a tree for the extents.
  HOLES: Buffer.concat(
    Array.from({ length: 60 }, () => [noise(4096), Buffer.alloc(8192)])
      .flat()
      .slice(0, -1),
  ),
  SHORT: noise(100),
  EMPTY: Buffer.alloc(0),
  ...folder('FEW', 3),
  ...folder('SOME', 40),
  ...folder('MANY', 700),
};
const LINKS = {
  'a/b/relative': { link: '../../SHORT' },
  'a/b/absolute': { link: '/a/b/relative' },
  'a/long': { link: `${'./'.repeat(300)}b` },
  'a/loop': { link: 'loop' },
  'a/dangling': { link: '/SHORT/more' },
};

test.each([
  ['ext4', '-b 4096'],
  ['ext4', '-b 1024 -O ^64bit,^metadata_csum'],
  ['ext4', '-b 65536 -F'],
  ['ext4', '-O inline_data'],
  ['ext4', '-b 1024 -O bigalloc -C 4096'],
  ['ext4', '-b 1024 -g 512 -N 1024 -O meta_bg,^resize_inode,^flex_bg,^has_journal'],
  ['ext3', '-b 1024'],
  ['xfs', '-m bigtime=1'],
  ['xfs', '-i nrext64=1 -n size=16384'],
  ['xfs', '-b size=1024 -d agcount=3'],
  ['xfs', '-m crc=0 -n ftype=0'],
  ['vfat', '-c 32'],
  ['vfat', '-c 2'],
  ['vfat', '-c 2 -F'],
])('%s made with %s', async (type, options) => {
  // mkfs.xfs 6.1 writes a link that does not fit its inode without the header that version 5 needs.
  const fitting = type === 'xfs' && !options.includes('crc=0') && { 'a/long': { link: 'b' } };
  const links = type === 'vfat' ? {} : { ...LINKS, ...fitting };
  const mib = /65536|-F/.test(options) ? 80 : 40;
  const path = await fileSystem(type, { ...FILES, ...links }, options.split(' '), mib);
  // This gives large folders their hashed index.
  if (type.startsWith('ext')) await local.attempt([tool('e2fsck'), '-fyD', path]);
  if (type === 'xfs' && !options.includes('-n size'))
    expect(
      await local.run([tool('xfs_db'), '-r', '-c', 'path /MANY', '-c', 'p core.format', path]),
    ).toContain('btree');
  const tree = (await open(type, path))!;

  const names = Object.keys(FILES);
  for (const top of ['FEW', 'SOME', 'MANY']) {
    const listed = (await tree.list(top)).map((name) => `${top}/${name}`);
    expect(listed.sort()).toEqual(names.filter((name) => name.startsWith(top)).sort());
  }
  for (const name of names.filter((_, index) => index < 6 || index % 25 === 0))
    expect((await tree.read(name))?.equals(Buffer.from(FILES[name])), name).toBe(true);
  expect(await tree.has('/FEW/absent')).toBe(false);
  if (type === 'vfat') return;
  expect(await tree.read('/a/long/absolute')).toEqual(FILES.SHORT);
  expect([await tree.has('/a/loop'), await tree.has('/a/dangling')]).toEqual([false, false]);
});

test('a feature that the reader does not know is not taken for damage', async () => {
  const path = await fileSystem('ext4', { short: 'text' });
  await local.run([tool('debugfs'), '-w', '-R', 'ssv feature_incompat 0x800002c2', path]);
  expect(await open('ext4', path)).toBeUndefined();
});

test.each(['ext4', 'xfs'] as const)(
  'random damage to %s is tolerated or reported as a bad image',
  async (root) => {
    const path = await smallImage(`${tempDir('image')}/disk`, { root, files: folder('etc', 40) });
    const [read, { size }] = [readerOf(path), statSync(path)];
    const places = new Set<number>();
    await examineDisk(async (offset, length) => {
      const bytes = await read(offset, length);
      if (length <= 4096) bytes.forEach((byte, index) => (byte || index < 128) && places.add(offset + index));
      return bytes;
    }, size);

    const messages = new Set<string>();
    const change = fc.tuple(fc.constantFrom(...places), fc.oneof(fc.constantFrom(0, 1, 255), fc.nat(255)));
    const property = fc.asyncProperty(fc.array(change, { minLength: 1, maxLength: 12 }), async (changes) => {
      async function damaged(offset: number, length: number) {
        const bytes = await read(offset, length);
        for (const [place, byte] of changes) bytes[place - offset] = byte;
        return bytes;
      }
      await examineDisk(damaged, size).catch((error) => {
        if (!(error instanceof BadImage)) throw error;
        messages.add(error.message);
      });
    });
    await fc.assert(property, { seed: 1, numRuns: Number(process.env.FUZZ_RUNS ?? 300) });
    expect([...messages].join('\n')).toContain(`has a damaged ${root} file system in partition 1: `);
  },
);

test('a folder whose clusters form a loop ends with a message', async () => {
  const bytes = readFileSync(await fileSystem('vfat', folder('EFI', 40), ['-c', '1'], 8));
  const table = bytes.readUInt16LE(14) * 512;
  // The folder starts at cluster 2, which is FAT's first data cluster.
  bytes.writeUInt16LE(2, table + 2 * 2);
  const volume = volumesOf(async (offset, length) => bytes.subarray(offset, offset + length))(
    0,
    bytes.length,
  );
  await expect(treeOf(await openFat(volume)).list('EFI')).rejects.toThrow('a folder has no end');
});
