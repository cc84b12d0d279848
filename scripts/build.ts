/** Bundles the agent into dist/, or into the folder that is named. */
import { chmodSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { build, type Plugin } from 'esbuild';
import { licencesOf } from './licences.ts';

/** We use client-node's kubeconfig reader alone. It imports the generated API client, 9 MiB that it never calls for us. */
const withoutGeneratedClient: Plugin = {
  name: 'without-generated-client',
  setup(bundler) {
    bundler.onResolve({ filter: /^(\.\/gen\/index\.js|node-fetch)$/ }, ({ importer, path }) =>
      importer.endsWith('client-node/dist/config.js') ? { path, namespace: 'unused' } : undefined,
    );
    bundler.onLoad({ filter: /./, namespace: 'unused' }, () => ({
      contents: 'export let createConfiguration, ServerConfiguration, Headers;',
    }));
  },
};

const [named] = process.argv.slice(2);
const outdir = named ?? 'dist';
if (!named) rmSync(outdir, { recursive: true, force: true });
const { metafile } = await build({
  entryPoints: { pxelet: 'agent/main.ts' },
  outdir,
  metafile: true,
  bundle: true,
  // What is imported on demand gets its own chunk, so the boot services start without it.
  splitting: true,
  format: 'esm',
  platform: 'node',
  target: 'node20',
  external: ['better-sqlite3', 'koffi'],
  // Bundled CommonJS packages call require() for Node's own modules.
  banner: {
    js: "import { createRequire as bundleRequire } from 'node:module'; const require = bundleRequire(import.meta.url);",
  },
  plugins: [withoutGeneratedClient],
  logLevel: 'warning',
});
chmodSync(join(outdir, 'pxelet.js'), 0o755);

const bundled = Object.values(metafile.outputs).flatMap(({ inputs }) => Object.keys(inputs));
writeFileSync(join(outdir, 'LICENSES.txt'), licencesOf(bundled));
