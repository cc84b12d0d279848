/** The kubeconfigs that setup reads, and the one that it writes. */
import { toYaml } from '../../lib/input/documents.ts';
import { loadKubeconfig } from '../../kube/kubeconfig.ts';
import { readIfPresent } from './files.ts';

const HEADER = '# Made by "pxelet setup", which replaces it as long as this line is here.\n';

/** The site that a bootstrap file enrols. */
export async function siteOf(bootstrapFile: string): Promise<string> {
  const { config, cluster, user } = await loadKubeconfig(bootstrapFile);
  const site = config.getContextObject(config.currentContext)?.namespace;
  if (!site) {
    throw new Error(`${bootstrapFile} names no site as its namespace: make it with "pxelet hub enroll SITE"`);
  }
  if (user.certFile ?? user.keyFile ?? cluster.caFile) {
    throw new Error(`${bootstrapFile} refers to other files: use "kubectl config view --flatten --minify"`);
  }
  return site;
}

/** Nothing for a file that cannot be used. */
export const serverOf = (path: string): Promise<string | undefined> =>
  loadKubeconfig(path).then(
    ({ cluster }) => cluster.server,
    () => undefined,
  );

/** Whether setup may write this file: it is missing, or setup made it. */
export const isOurs = (path: string): boolean => readIfPresent(path)?.toString().startsWith(HEADER) ?? true;

export const tokenIn = (path: string): string | undefined =>
  /^ +token: "?([\w.-]+)/m.exec(readIfPresent(path)?.toString() ?? '')?.[1];

/** Reaches the server as the admin's kubeconfig does, and holds none of its credentials. */
export async function agentKubeconfig(
  adminFile: string,
  caPem: string | undefined,
  namespace: string,
  token: string,
): Promise<string> {
  const { server, tlsServerName, skipTLSVerify, proxyUrl } = (await loadKubeconfig(adminFile)).cluster;
  const cluster = {
    server,
    'certificate-authority-data': caPem && Buffer.from(caPem).toString('base64'),
    'tls-server-name': tlsServerName,
    'insecure-skip-tls-verify': skipTLSVerify || undefined,
    'proxy-url': proxyUrl,
  };
  const name = 'pxelet';
  return (
    HEADER +
    toYaml({
      apiVersion: 'v1',
      kind: 'Config',
      clusters: [{ name, cluster }],
      users: [{ name, user: { token } }],
      contexts: [{ name, context: { cluster: name, user: name, namespace } }],
      'current-context': name,
    })
  );
}
