import { unescape } from 'node:querystring';
import { inSubnet, parseIpv4, parseSubnet } from '../../lib/ipv4.ts';

export function parseHttpUrl(text: string, base?: URL): URL | undefined {
  const url = URL.canParse(text, base?.href) ? new URL(text, base) : undefined;
  return url && /^https?:$/.test(url.protocol) ? url : undefined;
}

/** The schema has checked a PXE's fields, but the digest becomes a file's name, so it is checked here too. */
export function parseUrlSource(source: { url: string; sha256: string }): { url: URL; sha256: string } {
  const url = parseHttpUrl(source.url);
  if (!url) throw new Error('the url is not an http or https URL');
  if (!/^[\da-f]{64}$/i.test(source.sha256)) throw new Error('the sha256 is not 64 hexadecimal digits');
  return { url, sha256: source.sha256.toLowerCase() };
}

/** Without credentials or query, either of which may be a secret. */
export function publicUrl(url: URL): string {
  return url.origin + url.pathname;
}

export function fileNameOf(url: URL): string {
  return unescape(url.pathname).split('/').findLast(Boolean) ?? url.hostname;
}

export function basicAuthorization({ username, password }: URL): string | undefined {
  if (!username && !password) return undefined;
  return `Basic ${Buffer.from(`${unescape(username)}:${unescape(password)}`).toString('base64')}`;
}

export type Environment = Record<string, string | undefined>;

/** The proxy that the environment names for a URL. */
export function proxyFor(url: URL, env: Environment): URL | undefined {
  const read = (name: string): string => (env[name.toLowerCase()] || env[name] || '').trim();
  const name = url.protocol === 'https:' ? 'HTTPS_PROXY' : 'HTTP_PROXY';
  const value = read(name);
  const exemptions = read('NO_PROXY')
    .toLowerCase()
    .split(/[\s,]+/);
  if (!value || exemptions.some((entry) => exempts(entry, url))) return undefined;
  const proxy = parseHttpUrl(value.includes('://') ? value : `http://${value}`);
  if (!proxy) throw new Error(`${name} is not a URL such as http://proxy.example:3128`);
  return proxy;
}

/** Subnets count too: k3s has its operators list them in NO_PROXY. */
function exempts(entry: string, { hostname, port, protocol }: URL): boolean {
  const [subnet, address] = [parseSubnet(entry), parseIpv4(hostname)];
  if (subnet && address) return inSubnet(address, subnet);
  if (entry === '*' || `[${entry}]` === hostname) return true;
  const domain = entry.replace(/^\*?\./, '');
  const names = [hostname, `${hostname}:${port || (protocol === 'https:' ? 443 : 80)}`];
  return domain !== '' && names.some((name) => name === domain || name.endsWith(`.${domain}`));
}
