/** Approves a site's request for its own certificate, and denies any other that a site makes. */
import { isDeepStrictEqual as same } from 'node:util';
import { CSR_KIND, parseBootstrapUser, parseSiteUser, SIGNER, USAGES, userOf } from '../api/enrolment.ts';
import type { Csr, SiteIdentity } from '../api/enrolment.ts';
import type { KubeObject } from '../api/object.ts';
import type { KubeClient } from '../kube/client.ts';
import type { Session } from '../kube/session.ts';
import { onEach } from '../kube/watch.ts';
import { enrolledIdentity } from './rbac.ts';
import { isSpentStick } from './stick.ts';

/** The site that made this request, if it is still undecided. Requests from other users are ignored. */
function requesterOf({ spec, status }: Csr): SiteIdentity | undefined {
  if (status?.conditions?.length) return undefined;
  return parseSiteUser(spec.username) ?? parseBootstrapUser(spec.username);
}

async function faultOf(client: KubeClient, csr: Csr, requester: SiteIdentity): Promise<string | undefined> {
  const { spec } = csr;
  if (!same(await enrolledIdentity(client, requester.site), requester))
    return `this enrolment of ${requester.site} has been revoked`;
  if (await isSpentStick(client, csr, requester))
    return `the stick of ${requester.site} has been used already, and its token works only once`;
  if (!same(spec.usages?.toSorted(), USAGES))
    return `the request's usages must be exactly: ${USAGES.join(', ')}`;
  const { faultOfRequest } = await import('../kube/pkcs10.ts');
  return faultOfRequest(Buffer.from(spec.request, 'base64').toString(), userOf(requester));
}

export function approveRequests(session: Session): Promise<void> {
  const { client, log } = session;
  const queue = session.queue(async (name) => {
    const csr = (await client.get({ ...CSR_KIND, name })) as Csr | undefined;
    const requester = csr && requesterOf(csr);
    if (!requester) return;
    const fault = await faultOf(client, csr, requester);
    const verdict = fault
      ? { type: 'Denied', reason: 'NotOwnIdentity', message: fault }
      : {
          type: 'Approved',
          reason: 'OwnIdentity',
          message: `${requester.site} requests a certificate for its own identity`,
        };
    // The update carries the resourceVersion that was checked, so it fails if the request was replaced meanwhile.
    await client.update({ ...csr, status: { conditions: [{ ...verdict, status: 'True' }] } }, 'approval');
    if (fault) log.warn({ site: requester.site, request: name, fault }, 'denied a certificate');
    else log.info({ site: requester.site, request: name }, 'approved a certificate');
  });
  const changed = (csr: KubeObject): void => {
    if (requesterOf(csr as Csr)) queue.add(csr.metadata.name);
  };
  return session.watch({ ...CSR_KIND, fieldSelector: `spec.signerName=${SIGNER}` }, onEach(changed));
}
