import { expect, test } from 'vitest';
import { startApiServer } from './apiserver.ts';
import { eventually } from './eventually.ts';
import { connect, createNamespace, cut } from './network.ts';

test('the faults that other tests rely on take effect', { timeout: 240_000 }, async () => {
  const [hub, site] = [await createNamespace('hub'), await createNamespace('site')];
  await connect(hub, { name: 'eth0', address: '192.0.2.1/24' }, site, {
    name: 'eth0',
    address: '192.0.2.2/24',
  });
  const server = await startApiServer({ host: hub, address: '192.0.2.1' });
  const probe = ['curl', '-fsk', '--noproxy', '*', '-m', '2', `${server.url}/readyz`];

  const mend = await cut(site, server.port);
  expect((await site.attempt(probe)).code).toBe(28);
  await mend();
  await eventually(() => site.run(probe));

  await server.kubectl(['create', 'namespace', 'kept']);
  const snapshot = server.snapshot();
  await server.kubectl(['create', 'namespace', 'lost']);
  await eventually(() => expect(server.writes('admin').map(({ name }) => name)).toEqual(['kept', 'lost']));
  await server.restore(snapshot);
  await server.get('namespace', 'kept');
  await expect(server.get('namespace', 'lost')).rejects.toThrow('NotFound');
});
