/** The CertificateSigningRequest, as the site that makes it and the controller that judges it agree on it. */
import type { KubeObject } from './object.ts';

export const CSR_GROUP = 'certificates.k8s.io';
export const CSR_KIND = { apiVersion: `${CSR_GROUP}/v1`, kind: 'CertificateSigningRequest' };
export const SIGNER = 'kubernetes.io/kube-apiserver-client';
/** In alphabetical order. */
export const USAGES = ['client auth', 'digital signature'];

export interface Csr extends KubeObject {
  /** The API server fills in `username`, whatever the requester wrote. */
  spec: { request: string; signerName: string; usages?: string[]; username?: string };
  status?: {
    certificate?: string;
    conditions?: { type: string; status: string; reason?: string; message?: string }[];
  };
}
