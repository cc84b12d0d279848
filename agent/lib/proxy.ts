/**
 * The proxy variables of the environment, as curl and Go read them. undici's EnvHttpProxyAgent differs: in NO_PROXY it
 * matches neither subnets nor the hosts of a bare domain, and it sends HTTPS through HTTP_PROXY.
 */
import { inSubnet, parseIpv4, parseSubnet } from './ipv4.ts';

export type Environment = Record<string, string | undefined>;

export const proxyVariable = ({ protocol }: URL): string =>
  protocol === 'https:' ? 'HTTPS_PROXY' : 'HTTP_PROXY';

/** The proxy that the environment names for a URL, with its scheme. */
export function proxySetting(url: URL, env: Environment): string | undefined {
  const read = (name: string): string => (env[name.toLowerCase()] || env[name] || '').trim();
  const value = read(proxyVariable(url));
  const exemptions = read('NO_PROXY')
    .toLowerCase()
    .split(/[\s,]+/);
  if (!value || exemptions.some((entry) => exempts(entry, url))) return undefined;
  return value.includes('://') ? value : `http://${value}`;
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
