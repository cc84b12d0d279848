import { createHash } from 'node:crypto';
import { once } from 'node:events';
import { createServer } from 'node:http';
import { expect, test } from 'vitest';
import { defer } from './cleanup.ts';
import { freePort } from './process.ts';
import { getVerified } from './releases.ts';

test('a release is taken only with its own checksum', async () => {
  const sum = (text) => createHash('sha256').update(text).digest('hex');
  const files = {
    '/a': 'one',
    '/b': 'two',
    '/a.sha256': sum('one'),
    '/SUMS': `${sum('two')}  c\n${sum('one')}  a\n`,
  };
  const port = await freePort();
  const server = createServer((request, response) => response.end(files[request.url])).listen(
    port,
    '127.0.0.1',
  );
  defer(() => server.close());
  await once(server, 'listening');
  const take = (name, sums) =>
    getVerified(`http://127.0.0.1:${port}/${name}`, `http://127.0.0.1:${port}/${sums}`);

  expect(String(await take('a', 'a.sha256'))).toBe('one');
  expect(String(await take('a', 'SUMS'))).toBe('one');
  await expect(take('b', 'a.sha256')).rejects.toThrow('does not give it');
  await expect(take('b', 'SUMS')).rejects.toThrow('does not give it');
});
