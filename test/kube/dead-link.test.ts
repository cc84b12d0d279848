import { join } from 'node:path';
import { expect, test } from 'vitest';
import { startApiServer } from '../lab/apiserver.ts';
import { eventually } from '../lab/eventually.ts';
import { createNamespace, cut } from '../lab/network.ts';

test('a watch and a new connection both notice a link that drops every packet', async () => {
  const host = await createNamespace('kube');
  const api = await startApiServer({ host });
  const script = join(import.meta.dirname, 'watcher.ts');
  const watcher = host.start([process.execPath, '--import', 'tsx', script, api.kubeconfig]);
  await eventually(() => watcher.output().includes('listed'));
  await api.kubectl(['create', 'secret', 'generic', 'proof', '-n', 'default']);
  await eventually(() => watcher.output().includes('changed'));

  await cut(host, api.port);

  await eventually(() => !watcher.running());
  expect(watcher.output()).toContain('watch unreachable');
  expect(watcher.output()).toMatch(/list unreachable: .* no connection within 5 s/);
});
