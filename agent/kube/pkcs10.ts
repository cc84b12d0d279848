/** Makes and reads certificate requests (RFC 2986). The library is large: load this with `import()`. */
import 'reflect-metadata';
import { KeyObject, webcrypto } from 'node:crypto';
import { isDeepStrictEqual as same } from 'node:util';
import { Pkcs10CertificateRequest, Pkcs10CertificateRequestGenerator } from '@peculiar/x509';

export interface KeyRequest {
  keyPem: string;
  requestPem: string;
}

const ALGORITHM = { name: 'ECDSA', namedCurve: 'P-256', hash: 'SHA-256' };

/** A new key, and a request for its certificate. */
export async function createKeyRequest(user: string): Promise<KeyRequest> {
  const keys = await webcrypto.subtle.generateKey(ALGORITHM, true, ['sign', 'verify']);
  const request = await Pkcs10CertificateRequestGenerator.create({
    name: [{ CN: [user] }],
    keys,
    signingAlgorithm: ALGORITHM,
  });
  return {
    keyPem: KeyObject.from(keys.privateKey).export({ type: 'pkcs8', format: 'pem' }).toString(),
    requestPem: request.toString('pem'),
  };
}

/** Undefined if it asks for this user's name and nothing more. The API server has checked its signature. */
export function faultOfRequest(requestPem: string, user: string): string | undefined {
  try {
    const request = new Pkcs10CertificateRequest(requestPem);
    // Given several blocks, or stray text, the signer's parser might read another request than ours.
    if (request.toString('pem').trim() !== requestPem.trim()) return 'the request must be a single PEM block';
    // An organisation in the subject would be a group at the hub.
    if (!same(request.subjectName.toJSON(), [{ CN: [user] }]))
      return `the request's subject must be exactly CN=${user}`;
    if (request.attributes.length > 0) return 'the request must have no alternative name or other extension';
    return undefined;
  } catch {
    return 'the request cannot be parsed';
  }
}
