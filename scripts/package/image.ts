/** The hub's container image: the packages' folder and the libraries that it needs, with no shell and no package manager. */
import { createHash } from 'node:crypto';
import { cpSync, existsSync, mkdirSync, readFileSync, realpathSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { VERSION } from '../../agent/api/version.ts';
import { OWN_ARCH } from '../../agent/assets/agent-package.ts';
import { run } from './run.ts';
import { BINARIES } from './tree.ts';

/** As manifests/hub/deployment.yaml names it. The host `localhost` keeps a node from pulling someone else's image. */
const NAME = `localhost/pxelet:${VERSION}`;
const HOME = '/usr/lib/pxelet';
const USER_ID = 65532;
const OCI = 'application/vnd.oci.image';
const TAR = ['--create', '--owner=0', '--group=0', '--numeric-owner', '--sort=name', '--mtime=@0'];

/** Writes an archive of an OCI image layout, and returns its file. */
export function buildImage(tree: string, stage: string, output: string): string {
  const [root, layout] = [join(stage, 'image-root'), join(stage, 'image')];
  fillRoot(tree, root);
  mkdirSync(join(layout, 'blobs/sha256'), { recursive: true });
  const pathOf = ({ digest }: { digest: string }): string => `blobs/${digest.replace(':', '/')}`;
  function blob(type: string, bytes: Buffer): { mediaType: string; digest: string; size: number } {
    const digest = `sha256:${createHash('sha256').update(bytes).digest('hex')}`;
    writeFileSync(join(layout, pathOf({ digest })), bytes);
    return { mediaType: `${OCI}.${type}`, digest, size: bytes.length };
  }
  const json = (value: unknown): Buffer => Buffer.from(JSON.stringify(value));

  // It is not compressed, as in the archives of "docker save": a push to a registry does that.
  run('tar', [...TAR, '--file', join(stage, 'layer.tar'), '.'], root);
  const layer = blob('layer.v1.tar', readFileSync(join(stage, 'layer.tar')));
  const platform = { os: 'linux', architecture: OWN_ARCH };
  const config = blob(
    'config.v1+json',
    json({
      ...platform,
      config: {
        User: `${USER_ID}:${USER_ID}`,
        Env: ['PATH=/usr/bin', 'HOME=/nonexistent'],
        Entrypoint: ['/usr/bin/pxelet'],
        Cmd: ['hub', 'run'],
      },
      rootfs: { type: 'layers', diff_ids: [layer.digest] },
    }),
  );
  const manifest = blob(
    'manifest.v1+json',
    json({ schemaVersion: 2, mediaType: `${OCI}.manifest.v1+json`, config, layers: [layer] }),
  );
  const annotations = { 'io.containerd.image.name': NAME, 'org.opencontainers.image.ref.name': VERSION };
  const files = {
    'oci-layout': { imageLayoutVersion: '1.0.0' },
    'index.json': { schemaVersion: 2, manifests: [{ ...manifest, platform, annotations }] },
    // For importers that know only Docker's format.
    'manifest.json': [{ Config: pathOf(config), RepoTags: [NAME], Layers: [pathOf(layer)] }],
  };
  for (const [name, value] of Object.entries(files)) writeFileSync(join(layout, name), json(value));

  const archive = join(output, `pxelet-image-${VERSION}-${OWN_ARCH}.tar`);
  run('tar', [...TAR, '--file', archive, ...Object.keys(files), 'blobs'], layout);
  return archive;
}

function fillRoot(tree: string, root: string): void {
  const place = (path: string): string => {
    mkdirSync(dirname(join(root, path)), { recursive: true });
    return join(root, path);
  };
  cpSync(tree, place(HOME), { recursive: true, filter: (path) => path !== join(tree, 'bin') });
  const launcher = `#!${HOME}/runtime/node\nimport('${HOME}/dist/pxelet.js');\n`;
  writeFileSync(place('usr/bin/pxelet'), launcher, { mode: 0o755 });
  writeFileSync(place('etc/passwd'), `pxelet:x:${USER_ID}:${USER_ID}::/nonexistent:/nonexistent\n`);

  const libraries = [...new Set(run('ldd', BINARIES, tree).match(/(?<=\s)\/\S+(?= \()/g))];
  for (const library of libraries) cpSync(realpathSync(library), place(library));
  // Scanners for vulnerabilities read these, and they name the source of each library.
  cpSync(realpathSync('/etc/os-release'), place('etc/os-release'));
  for (const name of new Set(libraries.map(packageOf))) {
    writeFileSync(place(`var/lib/dpkg/status.d/${name}`), run('dpkg-query', ['--status', name]));
    const copyright = `/usr/share/doc/${name}/copyright`;
    if (existsSync(copyright)) cpSync(copyright, place(copyright), { dereference: true });
  }
  cpSync('/usr/share/common-licenses', place('usr/share/common-licenses'), {
    recursive: true,
    verbatimSymlinks: true,
  });
}

/** dpkg may know the file under /lib or under /usr/lib. */
function packageOf(library: string): string {
  const pattern = `*${realpathSync(library).replace(/^\/usr/, '')}`;
  return run('dpkg-query', ['--search', pattern]).replace(/:[^]*/, '');
}
