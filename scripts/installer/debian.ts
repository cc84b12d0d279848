/** Debian's packages for any architecture, fetched by an apt of our own that leaves the system's alone. */
import { existsSync, mkdirSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import type { Arch } from '../../agent/api/platform.ts';
import { run } from '../package/run.ts';

const SUITE = 'trixie';
const MIRROR = process.env.DEBIAN_MIRROR ?? 'http://deb.debian.org';
const KEYRING = '/usr/share/keyrings/debian-archive-keyring.gpg';
const LISTS_LAST_MS = 86_400_000;

export interface Package {
  name: string;
  version: string;
  /** The source package that it was built from, with its version. */
  source: string;
  /** Its first dependency, which is all that a metapackage stands for. */
  dependency: string;
}

export interface Archive {
  find(names: string[]): Package[];
  unpack(packages: Package[], root: string): void;
}

export function openArchive(cache: string, arch: Arch): Archive {
  const dir = join(cache, `apt-${SUITE}-${arch}`);
  const at = (name: string): string => join(dir, name);
  const options = Object.entries({
    'APT::Architecture': arch,
    'APT::Architectures': arch,
    'APT::Sandbox::User': 'root',
    'Acquire::Languages': 'none',
    'Acquire::Retries': 3,
    'Dir::Etc::SourceList': at('sources.list'),
    'Dir::Etc::SourceParts': at('none'),
    'Dir::Etc::PreferencesParts': at('none'),
    'Dir::State::Lists': at('lists'),
    'Dir::State::status': '/dev/null',
    'Dir::Cache': dir,
  }).flatMap(([name, value]) => ['-o', `${name}=${value}`]);

  if (!existsSync(at('updated')) || Date.now() - statSync(at('updated')).mtimeMs > LISTS_LAST_MS) {
    for (const folder of ['lists/partial', 'none', 'debs']) mkdirSync(at(folder), { recursive: true });
    const sources = [`debian ${SUITE}`, `debian-security ${SUITE}-security`].map(
      (source) => `deb [signed-by=${KEYRING}] ${MIRROR}/${source} main non-free-firmware\n`,
    );
    writeFileSync(at('sources.list'), sources.join(''));
    run('apt-get', [...options, '--error-on=any', 'update']);
    writeFileSync(at('updated'), '');
  }

  return {
    find(names) {
      const stanzas = run('apt-cache', [...options, '--no-all-versions', 'show', ...names]).split('\n\n');
      return names.map((name) => {
        const stanza = stanzas.find((text) => text.startsWith(`Package: ${name}\n`));
        if (!stanza) throw new Error(`Debian ${SUITE} has no package ${name} for ${arch}`);
        const field = (key: string): string => new RegExp(`^${key}: (.*)`, 'm').exec(stanza)?.[1] ?? '';
        const [version, source] = [field('Version'), field('Source') || name];
        return {
          name,
          version,
          source: source.includes('(') ? source : `${source} (${version})`,
          dependency: field('Depends').split(/[ ,]/)[0] ?? '',
        };
      });
    },
    unpack(packages, root) {
      run('apt-get', [...options, 'download', ...packages.map(({ name }) => name)], at('debs'));
      for (const { name, version } of packages) {
        const files = [arch, 'all'].map((kind) =>
          at(`debs/${name}_${version.replace(':', '%3a')}_${kind}.deb`),
        );
        run('dpkg-deb', ['--extract', ...files.filter(existsSync), root]);
      }
    },
  };
}
