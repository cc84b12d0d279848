/** Asks the hub for a client certificate, by a CertificateSigningRequest. */
import { createPrivateKey, X509Certificate } from 'node:crypto';
import { CSR_KIND, SIGNER, USAGES, userOf } from '../../api/enrolment.ts';
import type { Csr, SiteIdentity } from '../../api/enrolment.ts';
import type { KubeClient } from '../../kube/client.ts';
import type { KeyRequest } from '../../kube/pkcs10.ts';
import { digest } from '../../lib/json.ts';
import { sleep } from '../../lib/wait.ts';
import type { KeyPair } from './credential-file.ts';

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
        ? `the certificate request ${name} is approved, but the hub has no signer for ${SIGNER}: give the site an ordinary kubeconfig`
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
