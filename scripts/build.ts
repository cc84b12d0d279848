import { chmodSync, rmSync } from 'node:fs';
import { build, type Plugin } from 'esbuild';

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

rmSync('dist', { recursive: true, force: true });
await build({
  entryPoints: { pxelet: 'agent/main.ts' },
  outdir: 'dist',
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
chmodSync('dist/pxelet.js', 0o755);
