/** Authenticates a site at the hub: with an ordinary kubeconfig, or with a certificate that the site renews. */
import { parseBootstrapUser, userOf } from '../../api/enrolment.ts';
import type { SiteIdentity } from '../../api/enrolment.ts';
import { connect, type KubeClient, readServerClock, type ServerClock } from '../../kube/client.ts';
import { isStatus } from '../../kube/errors.ts';
import { type Kubeconfig, loadKubeconfig } from '../../kube/kubeconfig.ts';
import { messageOf } from '../../lib/errors.ts';
import { sleep } from '../../lib/wait.ts';
import type { Site } from '../../site/site.ts';
import {
  type Certificate,
  claimsOf,
  credentialPath,
  expiryOf,
  type KeyPair,
  readCertificate,
  readKeyPair,
  writeCredential,
} from './credential-file.ts';
import { createCsrClient } from './csr.ts';

export interface Authenticated {
  client: KubeClient;
  /** Renews the certificate at half-life, until the connection's signal aborts. */
  keepFresh?: () => Promise<void>;
}

interface Enrolment {
  configured: Kubeconfig;
  identity: SiteIdentity;
  signal: AbortSignal;
}

/** Also after a success: a signer that issues very short certificates must not be asked without end. */
const RENEWAL_PAUSE_MS = 5 * 60_000;
/** A timer cannot span months. */
const LONGEST_SLEEP_MS = 24 * 3_600_000;

/** Gives the function that opens each connection. It reads the files afresh every time. */
export function createAuthenticator(
  site: Pick<Site, 'config' | 'peers' | 'clock' | 'log'>,
): (signal: AbortSignal) => Promise<Authenticated> {
  const { stateDir, hub } = site.config();
  const { kubeconfig = '', site: name = '' } = hub ?? {};
  const path = credentialPath(stateDir);
  const log = site.log.child({ peer: 'hub' });
  const csrClient = createCsrClient();
  const showExpiry = (credentialExpiresAt: number | undefined): void =>
    void Object.assign(site.peers.get('hub') ?? {}, { credentialExpiresAt });

  async function keep({ configured }: Enrolment, pair: KeyPair): Promise<Certificate> {
    await writeCredential(path, configured, pair);
    csrClient.stored(pair);
    const certificate = readCertificate(pair.certPem);
    showExpiry(certificate.notAfter);
    return certificate;
  }

  async function enter(enrolment: Enrolment, pair: KeyPair): Promise<Authenticated> {
    const certificate = await keep(enrolment, pair);
    const client = await connect(path, enrolment.signal);
    const hubNow = await readServerClock(client, site.clock);
    return { client, keepFresh: () => keepFresh(enrolment, client, certificate, hubNow) };
  }

  /** The connection goes on with the old certificate. When the hub refuses that, it rereads the file. */
  async function keepFresh(
    enrolment: Enrolment,
    client: KubeClient,
    first: Certificate,
    hubNow: ServerClock,
  ): Promise<void> {
    const { identity, signal } = enrolment;
    for (let certificate = first; !signal.aborted;) {
      const dueInMs = (certificate.notBefore + certificate.notAfter) / 2 - hubNow();
      if (dueInMs > 0) {
        await sleep(Math.min(dueInMs, LONGEST_SLEEP_MS), signal);
        continue;
      }
      try {
        certificate = await keep(enrolment, await csrClient.request(client, identity, signal));
        log.info({ expires: new Date(certificate.notAfter).toISOString() }, 'renewed the certificate');
      } catch (error) {
        if (!signal.aborted) log.warn({ error: messageOf(error) }, 'cannot renew the certificate yet');
      }
      await sleep(RENEWAL_PAUSE_MS, signal);
    }
  }

  async function trade({ identity, signal }: Enrolment, hadCertificate: boolean): Promise<KeyPair> {
    const traded = new AbortController();
    const end = (): void => traded.abort();
    signal.addEventListener('abort', end);
    try {
      return await csrClient.request(await connect(kubeconfig, traded.signal), identity, signal);
    } catch (error) {
      if (!isStatus(error, 401, 403)) throw error;
      const refused = hadCertificate
        ? "the site's certificate and its bootstrap token"
        : 'the bootstrap token';
      throw new Error(
        `the hub refuses ${refused}, as expired or revoked: put the output of "pxelet hub enroll ${name}" in ${kubeconfig}`,
        { cause: error },
      );
    } finally {
      end();
    }
  }

  return async (signal) => {
    const configured = await loadKubeconfig(kubeconfig);
    const identity = parseBootstrapUser(claimsOf(configured.user.token).sub);
    if (!identity) {
      showExpiry(await expiryOf(configured));
      return { client: await connect(kubeconfig, signal) };
    }
    if (identity.site !== name)
      throw new Error(
        `${kubeconfig} enrols the site ${identity.site}, but hub.site is ${name}: correct one of them`,
      );

    const enrolment = { configured, identity, signal };
    const kept = await readKeyPair(path, userOf(identity));
    try {
      // Only the hub can say whether a certificate has expired: the site's clock may be years off.
      if (kept) return await enter(enrolment, kept);
      showExpiry(await expiryOf(configured));
    } catch (error) {
      if (!isStatus(error, 401)) throw error;
    }
    const authenticated = await enter(enrolment, await trade(enrolment, kept !== undefined));
    log.info({ user: userOf(identity) }, 'traded the bootstrap token for a certificate');
    return authenticated;
  };
}
