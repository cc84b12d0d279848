import { inSubnet, parseIpv4, parseSubnet } from '../../lib/ipv4.ts';
import { parseHttpUrl } from './url.ts';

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
