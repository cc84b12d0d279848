/** The kubeconfigs that setup reads, and the one that it writes. */
import { KubeConfig } from '@kubernetes/client-node/dist/config.js';
import { messageOf } from '../base/errors.ts';
import { toYaml } from '../input/documents.ts';
import { readIfPresent } from './files.ts';

const HEADER = '# Made by "pxelet setup", which replaces it as long as this line is here.\n';

function load(path: string): KubeConfig {
  const config = new KubeConfig();
  try {
    config.loadFromFile(path);
    if (!config.getCurrentCluster()) throw new Error('its current-context names no cluster');
    return config;
  } catch (error) {
    // A YAML error goes on to quote the file, credentials and all.
    throw new Error(`cannot use the kubeconfig ${path}: ${messageOf(error).split('\n')[0]}`, {
      cause: error,
    });
  }
}

/** The site that a bootstrap file enrols. */
export function siteOf(bootstrapFile: string): string {
  const config = load(bootstrapFile);
  const site = config.getContextObject(config.currentContext)?.namespace;
  const { certFile, keyFile } = config.getCurrentUser() ?? {};
  if (!site) {
    throw new Error(`${bootstrapFile} names no site as its namespace: make it with "pxelet hub enroll SITE"`);
  }
  if (certFile ?? keyFile ?? config.getCurrentCluster()?.caFile) {
    throw new Error(`${bootstrapFile} refers to other files: use "kubectl config view --flatten --minify"`);
  }
  return site;
}

/** Whether setup may write this file: it is missing, or setup made it. */
export const isOurs = (path: string): boolean => readIfPresent(path)?.toString().startsWith(HEADER) ?? true;

export const tokenIn = (path: string): string | undefined =>
  /^ +token: "?([\w.-]+)/m.exec(readIfPresent(path)?.toString() ?? '')?.[1];

/** Reaches the server as the admin's kubeconfig does, and holds none of its credentials. */
export function agentKubeconfig(
  adminFile: string,
  caPem: string | undefined,
  namespace: string,
  token: string,
): string {
  const { server, tlsServerName, skipTLSVerify, proxyUrl } = load(adminFile).getCurrentCluster() ?? {};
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
