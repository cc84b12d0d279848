import { cpSync, mkdirSync, readdirSync, readFileSync, symlinkSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import manifest from '../../package.json' with { type: 'json' };
import { run } from './run.ts';
import { BINARIES } from './tree.ts';

// In Debian's order of versions, a tilde marks what comes before a release.
const VERSION = manifest.version.replace('-', '~');
const HOME = 'usr/lib/pxelet';
const DOCS = 'usr/share/doc/pxelet';

const COMPLETIONS = {
  bash: 'usr/share/bash-completion/completions/pxelet',
  zsh: 'usr/share/zsh/vendor-completions/_pxelet',
  fish: 'usr/share/fish/vendor_completions.d/pxelet.fish',
};

const OTHER_LICENCES = `
The package also holds the work of others. Their licences are in:
  /${HOME}/runtime/LICENSE (Node.js)
  /${HOME}/dist/LICENSES.txt (bundled libraries)
  /${HOME}/node_modules/LICENSES.txt and /${HOME}/node_modules/koffi/vendor (native modules)
SQLite is in the public domain.
`;

/** Returns the file that it made in `output`. */
export function buildDeb(tree: string, stage: string, output: string): string {
  const root = join(stage, 'deb');
  const place = (path: string): string => {
    mkdirSync(dirname(join(root, path)), { recursive: true });
    return join(root, path);
  };

  cpSync(tree, place(HOME), { recursive: true });
  symlinkSync('../lib/pxelet/bin/pxelet', place('usr/bin/pxelet'));
  for (const unit of readdirSync(join(tree, 'systemd')).filter((file) => file.endsWith('.service')))
    cpSync(join(tree, 'systemd', unit), place(`usr/lib/systemd/system/${unit}`));
  for (const [shell, path] of Object.entries(COMPLETIONS))
    writeFileSync(place(path), run(join(tree, 'bin/pxelet'), ['completion', shell]));
  for (const name of ['docs', 'manifests', 'CHANGELOG.md'])
    symlinkSync(`../../../lib/pxelet/${name}`, place(`${DOCS}/${name}`));
  writeFileSync(place(`${DOCS}/copyright`), readFileSync('LICENSE', 'utf8') + OTHER_LICENCES);

  for (const script of ['postinst', 'prerm', 'postrm'])
    writeFileSync(place(`DEBIAN/${script}`), readFileSync(`systemd/debian/${script}`), { mode: 0o755 });
  const fields = {
    Depends: `${librariesNeeded(tree, stage)}, init-system-helpers, passwd`,
    // The agent and the installer must have the same protocol version.
    Breaks: `pxelet-installer (<< ${VERSION})`,
    Recommends: 'pxelet-installer | ipxe',
    Suggests: 'pxelet-installer, ipmitool',
    Description: `network boot agent for edge sites\n ${manifest.description}.`,
  };
  const architecture = run('dpkg', ['--print-architecture']).trim();
  return packDeb({ root, output, name: manifest.name, architecture, fields, level: 6 });
}

interface Deb {
  /** Holds its files. */
  root: string;
  output: string;
  name: string;
  architecture: string;
  fields: Record<string, string>;
  /** The gzip level. Every dpkg reads gzip, and a small box unpacks it quickly. */
  level: number;
}

export function packDeb({ root, output, name, architecture, fields, level }: Deb): string {
  const control = Object.entries({
    Package: name,
    Version: VERSION,
    Architecture: architecture,
    Maintainer: 'The pxelet project',
    'Installed-Size': parseInt(run('du', ['--summarize', '--apparent-size', '-k', root])),
    Section: 'net',
    Priority: 'optional',
    ...fields,
  }).map(([field, value]) => `${field}: ${value}\n`);
  mkdirSync(join(root, 'DEBIAN'), { recursive: true });
  writeFileSync(join(root, 'DEBIAN/control'), control.join(''));
  writeFileSync(
    join(root, 'DEBIAN/md5sums'),
    run('find', ['usr', '-type', 'f', '-exec', 'md5sum', '{}', '+'], root),
  );

  const deb = join(output, `${name}_${VERSION}_${architecture}.deb`);
  run('dpkg-deb', ['--build', '--root-owner-group', '-Zgzip', `-z${level}`, root, deb]);
  return deb;
}

function librariesNeeded(tree: string, stage: string): string {
  // dpkg-shlibdeps expects a source package around it.
  mkdirSync(join(stage, 'debian'));
  writeFileSync(join(stage, 'debian/control'), '');
  const line = run('dpkg-shlibdeps', ['-O', ...BINARIES.map((file) => join(tree, file))], stage);
  return line.replace('shlibs:Depends=', '').trim();
}
