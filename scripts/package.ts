/**
 * `npm run package [-- FOLDER]` writes the packages to build/: the installer's .deb and, for this machine's
 * architecture, a .deb, a tarball, the hub's image and the archive for `spec.agent`.
 */
import { mkdirSync, mkdtempSync, rmSync } from 'node:fs';
import { writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join, resolve } from 'node:path';
import { VERSION } from '../agent/api/version.ts';
import { agentFiles, OWN_ARCH, packAgent } from '../agent/assets/agent-package.ts';
import { buildDeb } from './package/deb.ts';
import { buildImage } from './package/image.ts';
import { buildInstallerDeb, installerIn } from './package/installer.ts';
import { run } from './package/run.ts';
import { buildTree } from './package/tree.ts';

const output = resolve(process.argv[2] ?? 'build');
const stage = mkdtempSync(join(tmpdir(), 'pxelet-package-'));
process.umask(0o022);
try {
  const name = `pxelet-${VERSION}`;
  buildTree(join(stage, name));
  mkdirSync(output, { recursive: true });

  const tarball = join(output, `${name}-linux-${process.arch}.tar.gz`);
  run('tar', ['--create', '--gzip', '--owner=0', '--group=0', '--sort=name', '--file', tarball, name], stage);
  console.log(tarball);
  console.log(buildDeb(join(stage, name), stage, output));
  console.log(buildImage(join(stage, name), stage, output));
  console.log(buildInstallerDeb(stage, output));

  const forServers = join(output, `pxelet-agent-${VERSION}-${OWN_ARCH}.tar`);
  await writeFile(forServers, packAgent(agentFiles(join(stage, name), installerIn(stage))));
  console.log(forServers);
} finally {
  rmSync(stage, { recursive: true, force: true });
}
