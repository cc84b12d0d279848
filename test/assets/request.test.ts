import { text } from 'node:stream/consumers';
import { expect, test } from 'vitest';
import { get } from '../../agent/assets/request.ts';
import { serve } from './asset-store.ts';

const redirectTo = (location: string) => serve((_, response) => response.writeHead(302, { location }).end());

const fetchText = (url: string, env = {}, stallMs = 30_000) =>
  get(new URL(url), { fromByte: 5, stallMs, env, signal: new AbortController().signal }, ({ body }) =>
    text(body),
  );

test('each hop of a redirect chooses its own proxy, and keeps the range but no password', async () => {
  const mirror = await serve((_, response) => response.end('image'));
  const proxy = await redirectTo(`${mirror.url}/c`);
  const proxied = await serve((_, response) => response.end('not through the proxy'));
  const origin = await redirectTo(`${proxied.url}/b`);
  const env = {
    HTTP_PROXY: `site:secret@127.0.0.1:${proxy.port}`,
    NO_PROXY: `127.0.0.1:${origin.port},127.0.0.1:${mirror.port}`,
  };
  expect(await fetchText(`http://me:hunter2@127.0.0.1:${origin.port}/a`, env)).toBe('image');
  const seen = [origin, proxy, mirror].map(({ requests: [{ headers }] }) => [
    headers.host,
    headers.range,
    headers.authorization,
    headers['proxy-authorization'],
  ]);
  expect(seen).toEqual([
    [`127.0.0.1:${origin.port}`, 'bytes=5-', `Basic ${btoa('me:hunter2')}`, undefined],
    [`127.0.0.1:${proxied.port}`, 'bytes=5-', undefined, `Basic ${btoa('site:secret')}`],
    [`127.0.0.1:${mirror.port}`, 'bytes=5-', undefined, undefined],
  ]);
});

test('a redirect to a malformed URL fails without quoting it', async () => {
  const { url } = await redirectTo('http://[/?sig=hunter2');
  await expect(fetchText(url)).rejects.toThrow(/^the server redirects to something that is not an http/);
});

test('a redirect whose body never ends is given up', async () => {
  const { url } = await serve((_, response) => {
    response.writeHead(302, { location: '/next' });
    const drip = setInterval(() => response.write('.'), 50);
    response.on('close', () => clearInterval(drip));
  });
  await expect(fetchText(url, {}, 1000)).rejects.toThrow('too slow: the download did not start in 11 s');
});
