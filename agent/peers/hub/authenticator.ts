/** How a site gets into the hub: with an ordinary kubeconfig as it is, or with a certificate that it keeps fresh. */
import { createPrivateKey, X509Certificate } from 'node:crypto';
import { CSR_KIND, parseBootstrapUser, SIGNER, USAGES, userOf } from '../../api/enrolment.ts';
import type { Csr, SiteIdentity } from '../../api/enrolment.ts';
import { connect, type KubeClient, readServerClock, type ServerClock } from '../../kube/client.ts';
import { isStatus } from '../../kube/errors.ts';
import { type Kubeconfig, loadKubeconfig } from '../../kube/kubeconfig.ts';
import type { KeyRequest } from '../../kube/pkcs10.ts';
import { messageOf } from '../../lib/errors.ts';
import { digest } from '../../lib/json.ts';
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
        `${kubeconfig} enrols the site ${identity.site}, but hub.site is ${name}: correct either`,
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

export interface CsrClient {
  /** Gives a new key and its certificate, or throws why the hub has issued none yet. */
  request(client: KubeClient, identity: SiteIdentity, signal: AbortSignal): Promise<KeyPair>;
  /** The pair is on disk, so the next request needs another key. */
  stored(pair: KeyPair): void;
}

const LOOK_AFTER_MS = [0, 250, 500, 1000, 2000, 4000];

/** A key is kept until its certificate is stored, so that however often the site tries, the hub gets one request. */
export function createCsrClient(): CsrClient {
  let pending: (KeyRequest & { user: string }) | undefined;

  const request: CsrClient['request'] = async (client, identity, signal) => {
    const user = userOf(identity);
    if (pending?.user !== user) {
      const { createKeyRequest } = await import('../../kube/pkcs10.ts');
      pending = { user, ...(await createKeyRequest(user)) };
    }
    const { keyPem, requestPem } = pending;
    const name = `pxelet-${identity.site}-${digest(requestPem).slice(0, 32)}`;
    const spec = { request: Buffer.from(requestPem).toString('base64'), signerName: SIGNER, usages: USAGES };

    let status: Csr['status'];
    for (const delayMs of LOOK_AFTER_MS) {
      await sleep(delayMs, signal);
      const found = await client.get({ ...CSR_KIND, name });
      ({ status } = (found ?? (await client.create({ ...CSR_KIND, metadata: { name }, spec }))) as Csr);
      const refusal = status?.conditions?.find(({ type }) => type === 'Denied' || type === 'Failed');
      if (refusal) throw new Error(`the hub refused the certificate request ${name}: ${refusal.message}`);
      if (!status?.certificate) continue;
      const certPem = Buffer.from(status.certificate, 'base64').toString();
      if (new X509Certificate(certPem).checkPrivateKey(createPrivateKey(keyPem))) return { keyPem, certPem };
      pending = undefined;
      throw new Error(`the hub answered the request ${name} with the certificate of another key`);
    }
    throw new Error(
      status?.conditions?.length
        ? `the certificate request ${name} is approved, but nothing signs for ${SIGNER}: give the site an ordinary kubeconfig`
        : `the certificate request ${name} waits for approval: is "pxelet hub run" running at the hub?`,
    );
  };

  return {
    request,
    stored({ keyPem }) {
      if (keyPem === pending?.keyPem) pending = undefined;
    },
  };
}
